"""Small models of real architectures, with random weights, through torch.compile."""

import copy
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from compiling import assert_matches, compiled, error_of, mlp
from small_models import build, inputs, outputs


def check(fast, model, given):
    assert_matches(outputs(fast, given), outputs(model, given))


def check_as_close_to_f32_as_eager(fast, model, given):
    """Two results in bf16 differ by the errors of both, so each is compared with one in f32."""
    with torch.autocast("cpu", enabled=False):
        references = outputs(copy.deepcopy(model).float(), given)
    for ours, eager, f32 in zip(
        outputs(fast, given), outputs(model, given), references, strict=True
    ):
        assert (ours.dtype, ours.shape, ours.stride()) == (eager.dtype, eager.shape, eager.stride())
        assert torch.dist(ours.float(), f32) <= 1.15 * torch.dist(eager.float(), f32)
        assert error_of(ours, f32) <= 2 * error_of(eager, f32)  # the largest varies more


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("name", ["bert", "vit", "gpt2", "llama"])
def test_model(record, name, attention, pack):
    model = build(name, attention)
    check(compiled(model, pack=pack), model, inputs(name))
    record.assert_ran_products()


@pytest.mark.parametrize("pack", [False, True])
def test_mlp_is_one_call(record, pack):
    model, x = mlp(), torch.randn(5, 16)
    assert_matches(compiled(model, pack=pack)(x), model(x))
    assert (record.runs, record.left) == (1, set())


@pytest.mark.parametrize(
    ("name", "dynamic", "graphs"), [("bert", None, 2), ("llama", True, 1), ("vit", True, 1)]
)
def test_changing_sizes(record, name, dynamic, graphs):
    model = build(name)
    fast = compiled(model, dynamic=dynamic, pack=True)
    for batch, length in [(2, 7), (3, 9), (5, 3), (6, 33)]:
        check(fast, model, inputs(name, batch, length))
    record.assert_ran_products()
    assert len(record.graphs) == graphs


@pytest.mark.parametrize(("name", "pack"), [("gpt2", False), ("llama", True)])
def test_generate_with_a_cache(record, name, pack):
    model, prompt = build(name), inputs(name, 1, 5)
    settings = {"max_new_tokens": 8, "return_dict_in_generate": True, "output_logits": True}
    theirs = model.generate(**prompt, **settings, do_sample=False)
    model.forward = compiled(model.forward, pack=pack)
    ours = model.generate(**prompt, **settings, do_sample=False)
    assert ours.sequences.tolist() == theirs.sequences.tolist()
    assert_matches(ours.logits, theirs.logits)
    record.assert_ran_products()
    assert len(record.graphs) <= 3  # the prompt, the first step, and all the other steps


@pytest.mark.parametrize(("name", "pack"), [("bert", False), ("llama", True)])
def test_bf16(record, name, pack):
    model = build(name).bfloat16()
    check_as_close_to_f32_as_eager(compiled(model, pack=pack), model, inputs(name, batch=64))
    record.assert_ran_products()


@pytest.mark.parametrize(("name", "pack"), [("bert", True), ("llama", False)])
def test_autocast(record, name, pack):
    model = build(name)
    with torch.autocast("cpu", torch.bfloat16):
        check_as_close_to_f32_as_eager(compiled(model, pack=pack), model, inputs(name, batch=64))
    record.assert_ran_products()


def test_fine_tuning_above_a_frozen_encoder(record):
    model, given = build("bert"), inputs("bert")
    model.requires_grad_(False).pooler.requires_grad_(True)
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(run(**given).pooler_output.sum(), list(model.pooler.parameters()))
            for run in (compiled(model, pack=True), model)
        )
    assert_matches(ours, theirs)
    assert "scaled_dot_product_attention" not in record.left
    assert record.runs
    assert not record.fallbacks


@pytest.mark.usefixtures("process_group")
def test_collectives_between_products(record):
    first, second, x = mlp(), mlp(), torch.randn(3, 16)

    def model(x):
        part, gathered = first(x), second(x)
        before = first(gathered)
        torch.distributed.all_reduce(part)
        torch.distributed.all_gather([gathered], part)
        return before, second(gathered)

    assert_matches(compiled(model, pack=True)(x), model(x))
    record.assert_ran_products()


# A group that outlives its destruction seldom aborts the process, so look at the group itself.
RUN_AND_WATCH_GROUP = """
import runpy, sys, weakref
from torch import distributed

destroy, groups = distributed.destroy_process_group, []

def watch_and_destroy():
    groups.append(weakref.ref(distributed.group.WORLD))
    destroy()

distributed.destroy_process_group = watch_and_destroy
runpy.run_path(sys.argv[1], run_name="__main__")
assert [group() for group in groups] == [None], "the group's threads still run"
"""


def test_sharded_example():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    example = Path(__file__).parents[2] / "examples" / "sharded.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    program = ["--no-python", sys.executable, "-c", RUN_AND_WATCH_GROUP, example]
    done = subprocess.run(
        [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", *program],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    for rank in (0, 1):
        assert f"shard {rank} of 2: 4 products on matfuse, and 0 on PyTorch" in done.stdout
