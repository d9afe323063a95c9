"""The forms of softmax that ttnn builds from other calls, or reads differently from torch."""

from conftest import Folder


def test_attention_softmax_is_exact_and_a_dropped_mask_is_named(folder: Folder) -> None:
    folder.write(
        "port.py",
        """
        x = torch.randn(1, 2, 64, 64)
        mask = torch.full((1, 1, 64, 64), -1e4).triu(1)
        def miss(got, scores):
            return float((ttnn.to_torch(got) - scores.softmax(-1)).abs().max())
        plain = ttnn.transformer.attention_softmax(put(x), head_size=4)
        causal = ttnn.scale_mask_softmax_in_place(put(x), 0.5, put(mask), is_causal_mask=True)
        dropped = ttnn.transformer.attention_softmax_(put(x), head_size=4, attention_mask=put(mask))
        assert miss(plain, x / 2) < 0.03 and miss(causal, x / 2 + mask) < 0.03
        assert miss(dropped, x / 2 + mask[..., :1, :]) < 0.03
        """,
    )
    folder.run("--exact", "port.py")
    causal = folder.row("ttnn.scale_mask_softmax_in_place")
    dropped = folder.row("ttnn.transformer.attention_softmax_")
    assert causal["rel_l2"] < 0.03
    assert causal["traps"] == []
    assert dropped["rel_l2"] > 1
    assert "one row of this mask" in dropped["traps"][0]
