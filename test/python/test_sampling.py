"""Sampling against filters that sort, in f64."""

import weft

FILTERS = {"temperature": [1, 0.7, 1.5, 1], "top_k": [0, 50, 0, 700], "top_p": [0.9, 0.8, 1, 0.95]}
FILTERS["min_p"] = [0, 0, 0.05, 0.01]


def sorted_filters(torch, logits, temperature, top_k, top_p, min_p):
    values, tokens = (logits.double() / temperature).sort(descending=True)
    shares = values[: top_k or None].softmax(0)
    shares = shares * ((shares.cumsum(0) - shares < top_p) & (shares >= min_p * shares[0]))
    return torch.zeros_like(values).scatter(0, tokens[: len(shares)], shares / shares.sum())


def test_each_row_has_its_own_filters(torch, device):
    logits = (2 * torch.randn(4, 5000)).to(device)
    with weft.Graph() as graph:
        filters = {name: torch.tensor(values, device=device) for name, values in FILTERS.items()}
        graph.sampling_probabilities(logits, **filters).set_output()
    for row, found, *own in zip(logits, graph(logits, *filters.values()), *FILTERS.values(), strict=True):
        torch.testing.assert_close(found.double(), sorted_filters(torch, row, *own), rtol=3e-5, atol=0)


def test_the_distribution_of_draws(torch, device):
    rows, size = (4096, 151936) if device == "cuda" else (2048, 200)
    logits = torch.randn(size).to(device).expand(rows, size)
    seeds = torch.arange(rows, device=device)
    for top_k in (50, 0):
        with weft.Graph() as graph:
            graph.sample(logits, seeds, 7, top_k=top_k, top_p=0.9).set_output()
        tokens = graph(logits, seeds).long()
        expected = sorted_filters(torch, logits[0], 1, top_k, 0.9, 0)
        assert (expected[tokens] > 0).all()

        # Tokens fall into 16 classes by their rank, of about equal probability.
        shares, order = expected.sort(descending=True)
        classes = torch.empty_like(order).scatter(0, order, (16 * (shares.cumsum(0) - shares)).long().clamp(max=15))
        wanted = rows * classes.bincount(expected, minlength=16)
        excess = classes[tokens].bincount(minlength=16) - wanted
        assert (excess**2 / wanted)[wanted > 0].sum() < 37.7  # with 15 degrees of freedom, 999 times in 1,000


def test_a_token_does_not_depend_on_the_batch(torch, device, tmp_path):
    with weft.Graph() as graph:
        rows = graph.range("rows", 1, 100)
        logits, seeds = graph.tensor("logits", [rows, 40000]), graph.tensor("seeds", [rows], data_type="i64")
        graph.sample(logits, seeds, 3, top_p=0.95).set_output()
    graph.save(tmp_path / "sample.json")
    logits, seeds = torch.randn(70, 40000).to(device), torch.arange(70, device=device)
    tokens = graph(logits, seeds)
    for some in ([41], [69, 0, 5]):
        assert torch.equal(graph(logits[some], seeds[some]), tokens[some])
    assert torch.equal(weft.load_graph(tmp_path / "sample.json")(logits[:2].cpu(), seeds[:2].cpu()), tokens[:2].cpu())
