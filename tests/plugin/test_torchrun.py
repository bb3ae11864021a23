"""ns-train under torchrun, with ranks on loopback."""

import os
import re
import socket
import subprocess

import psutil

from perceptual_laga import Scene
from tests.commands import command_line
from tests.plugin.in_process import checkpoint_of, refusal, train

LONG = ("--max-num-iterations", 10**5, "--steps-per-save", 10**5, "--pipeline.model.max-gaussians", 2000)


def torchrun(*arguments, ranks=("--standalone", "--nproc-per-node", 2)):
    line = command_line(
        "torchrun", *ranks, "--local-addr", "127.0.0.1", "--no-python", *command_line("ns-train", *arguments)
    )
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(line, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, text=True, **pipes)


def read_until_it_has_stepped(job):
    output = ""
    while job.poll() is None and not re.search(r"Reconstructing: .* [1-9]\d*/", output):
        output += job.stdout.readline()
    return output


def test_two_ranks_make_one_co_regularized_run_that_answers_queries(tiny_capture, tmp_path):
    options = ("--max-num-iterations", 101, "--pipeline.model.max-gaussians", 6000, "--pipeline.language.key-photos", 2)
    options += ("--output-dir", tmp_path, "--vis", "none")
    job = torchrun("perceptual-laga", "--data", tiny_capture, *options)
    output = job.communicate()[0]
    assert job.returncode == 0, output
    assert output.count("in 2 processes") == output.count("Finished in") == 1
    (config,) = tmp_path.glob("*/*/*/config.yml")
    assert checkpoint_of(config.parent).step == 101
    scene = Scene.load(config.parent)
    assert scene.query(scene.objects[0].name)


def test_a_dead_rank_ends_the_job_and_one_process_carries_it_on(tiny_capture, tmp_path):
    naming = ("--output-dir", tmp_path, "--experiment-name", "scene", "--timestamp", "run", "--vis", "none")
    job = torchrun("perceptual-splatfacto", "--data", tiny_capture, *naming, *LONG)
    run = tmp_path / "scene" / "perceptual-splatfacto" / "run"
    output = read_until_it_has_stepped(job)
    (first,) = (rank for rank in psutil.Process(job.pid).children() if rank.environ().get("RANK") == "0")
    first.kill()
    output += job.stdout.read()
    assert job.wait() != 0, output
    assert "Rank 1 lost touch with another rank" in output and "To carry on" in output
    step = checkpoint_of(run).step
    assert step > 0
    further = ("--max-num-iterations", step + 5, "--pipeline.model.max-gaussians", 2000, "--load-dir", run)
    assert checkpoint_of(train(tmp_path, "--data", tiny_capture, *further, name="alone")).step == step + 5


def test_a_second_node_saves_when_the_first_dies_whole(tiny_capture, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        nodes = ("--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", unused.getsockname()[1])
    arguments = ("perceptual-splatfacto", "--data", tiny_capture, "--output-dir", tmp_path, "--vis", "none", *LONG)
    first, second = (
        torchrun(*arguments, ranks=(*nodes, "--node-rank", node, "--nproc-per-node", 2 - node)) for node in range(2)
    )
    read_until_it_has_stepped(first)
    doomed = [psutil.Process(first.pid), *psutil.Process(first.pid).children()]
    for stop in (psutil.Process.suspend, psutil.Process.kill):  # None may live to see another die.
        for process in doomed:
            stop(process)
    first.communicate()
    assert "Rank 2 lost touch with another rank" in second.communicate()[0]
    (config,) = tmp_path.glob("*/*/*/config.yml")
    assert checkpoint_of(config.parent).step > 0


def test_nerfstudios_own_launcher_is_refused_with_the_torchrun_command(tiny_capture, tmp_path):
    message = refusal(tmp_path, "--data", tiny_capture, "--machine.num-devices", 4)
    assert "torchrun --standalone --nproc-per-node 4 --no-python ns-train perceptual-splatfacto" in message
