"""Updates of an input in place. Each returns the input's new value, and needs no `set_output`."""

from weft._builder import Builder
from weft._tensor import DataType, Operand, Tensor, TensorLike


class UpdateOps(Builder):
    def accumulate(
        self, target: TensorLike, addend: Operand, *, compute_data_type: DataType | None = None, name: str | None = None
    ) -> Tensor:
        """target += addend, in the caller's array."""
        return self._one("accumulate", locals())

    def assign(self, target: TensorLike, value: Operand, *, name: str | None = None) -> Tensor:
        """target = value, in the caller's array."""
        return self._one("assign", locals())

    def cache_write(
        self, cache: TensorLike, values: TensorLike, position: Operand, *, axis: int = -2, name: str | None = None
    ) -> Tensor:
        """Writes the rows of `values` into the caller's `cache`, from `position` on along `axis`.

        The position is a number, a one-element tensor, or a tensor [batch]. Rows that fall outside the cache are
        dropped.
        """
        return self._one("cache_write", locals())

    def paged_cache_write(
        self,
        cache: TensorLike,
        values: TensorLike,
        page_table: TensorLike,
        position: Operand,
        *,
        name: str | None = None,
    ) -> Tensor:
        """`cache_write` for a cache [pages, heads, page size, head].

        `page_table` [batch, pages per sequence] assigns the pages to the sequences of `values` [batch, heads, rows,
        head].
        """
        return self._one("paged_cache_write", locals())
