"""The geometry that convolution and pooling share."""

from dataclasses import dataclass

from weft._sizes import Shape, Size, assume_at_most, fixed

from .._node import Node

Fixed = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    sizes: Shape  # of the image
    taps: Fixed
    stride: Fixed
    dilation: Fixed
    before: Fixed
    after: Fixed

    @staticmethod
    def of(node: Node, sizes: Shape, taps: Shape) -> "Window":
        """With the padding that `pads` gives."""
        rank = len(sizes)
        if rank > 3:
            raise node.refusal("more than 3 spatial axes")
        stride, dilation = (tuple(node.get(name) or [1] * rank) for name in ("strides", "dilations"))
        pads = tuple(node.get("pads") or [0] * 2 * rank)
        if not len(taps) == len(stride) == len(dilation) == len(pads) / 2 == rank > 0:
            raise ValueError(f"the kernel, strides, dilations and pads do not fit {rank} spatial axes")
        return Window(sizes, fixed(taps), stride, dilation, pads[:rank], pads[rank:])

    @staticmethod
    def sliding(node: Node, sizes: Shape, taps: Shape) -> "Window":
        """With `auto_pad` too."""
        window = Window.of(node, sizes, taps)
        if not node["auto_pad"].startswith("SAME"):
            return window
        axes = zip(sizes, window.stride, window.spans, strict=True)
        return window.sharing(
            node, [max(0, (size - 1) // stride * stride + span - size) for size, stride, span in axes]
        )

    def sharing(self, node: Node, totals: list[Size]) -> "Window":
        """With these amounts of padding, halved between the two sides."""
        less, more = fixed(total // 2 for total in totals), fixed(total - total // 2 for total in totals)
        before, after = (less, more) if node["auto_pad"] == "SAME_UPPER" else (more, less)
        return Window(self.sizes, self.taps, self.stride, self.dilation, before, after)

    @property
    def spans(self) -> Fixed:
        return tuple((taps - 1) * dilation + 1 for taps, dilation in zip(self.taps, self.dilation, strict=True))

    @property
    def slack(self) -> Shape:
        """How far the window can move."""
        axes = zip(self.sizes, self.before, self.after, self.spans, strict=True)
        return tuple(size + before + after - span for size, before, after, span in axes)

    @property
    def positions(self) -> Shape:
        if not all(assume_at_most(0, slack) for slack in self.slack):
            raise ValueError(f"a window of {list(self.spans)} does not fit the padded image of {list(self.sizes)}")
        return tuple(slack // stride + 1 for slack, stride in zip(self.slack, self.stride, strict=True))

    def options(self) -> dict[str, Fixed]:
        return {"padding": self.before, "post_padding": self.after, "stride": self.stride, "dilation": self.dilation}
