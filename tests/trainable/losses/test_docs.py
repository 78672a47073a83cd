import torch

from tests.study.commands import extract_code_blocks


def run_example(containing):
    (code,) = [block for block in extract_code_blocks("docs/losses.md") if containing in block]
    torch.manual_seed(0)
    namespace = {}
    exec(code, namespace)
    return namespace


def test_training_loop_example_learns_to_count():
    namespace = run_example("bm_count_loss(")
    true = torch.tensor([len(points) for points in namespace["points"]])
    assert (namespace["counts"] - true).abs().mean() < 0.25 * (true - true.float().mean()).abs().mean()


def test_extra_cost_example_runs():
    assert run_example("extra_cost=")["terms"]["total"].isfinite()
