"""`gradwell run`, in an environment that has the real PyTorch too."""

import subprocess
import sys
import textwrap

import pytest
from click.testing import CliRunner

from gradwell.cli import main


def run(tmp_path, source, *arguments, script=("my script.py",)):
    (tmp_path / "my script.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "gradwell", "run", *script, *arguments]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)


def test_torch_is_gradwell_in_the_script_and_in_its_workers(tmp_path):
    source = """
        import multiprocessing, sys
        import torch
        import torch.nn.functional as F
        from torch.nn import Linear
        from torch.utils.checkpoint import checkpoint
        from safetensors.torch import load_file, save_file
        import gradwell

        def work(x):
            return type(x).__module__, F.relu(x).tolist()

        if __name__ == "__main__":
            assert F is gradwell.nn.functional and Linear is torch.nn.Linear
            assert torch.__version__.startswith("2.13") and not hasattr(torch, "ops")
            assert "2.9.1" < torch.__version__ <= "2.13" and torch.__version__ >= (2, 4)
            save_file({"w": torch.tensor([[1, 2]])}, "w.safetensors")
            assert load_file("w.safetensors")["w"].tolist() == [[1, 2]]
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(*pool.apply(work, (torch.tensor([-1.0, 2.0]),)), sys.argv[1:])
            print(torch.compile(lambda x: torch.relu(x) + 1)(torch.ones(1)).item())
            sys.exit(3)
    """
    done = run(tmp_path, source, "--help", "-m", "a b")
    assert done.stdout.splitlines() == ["gradwell.core.tensor [0.0, 2.0] ['--help', '-m', 'a b']", "2.0"]
    assert (done.returncode, done.stderr) == (3, "gradwell: `import torch` gives Gradwell in this run.\n")


def test_torchvision_is_gradwells_in_spawned_workers_too(tmp_path):
    source = """
        import torchvision
        import torchvision.transforms.functional as F
        from torchvision.datasets.folder import default_loader
        from torchvision.transforms import v2
        import torch, gradwell

        if __name__ == "__main__":
            assert F is gradwell.vision.transforms.functional and torchvision.__version__ > "0.9"
            assert torchvision.models.resnet18 is gradwell.vision.models.resnet18
            data = torchvision.datasets.FakeData(4, (3, 5, 6), transform=v2.ToImage())
            (batch,) = torch.utils.data.DataLoader(data, 4, num_workers=1, multiprocessing_context="spawn")
            print(batch[0].shape)
            import torchvision.ops
    """
    done = run(tmp_path, source)
    assert done.stdout == "gradwell.Size([4, 3, 5, 6])\n"
    assert "'torchvision.ops'" in done.stderr and done.stderr.count("docs/vision.md") == 1


@pytest.mark.parametrize(
    "line", ["import torch.warp", "torch.warp", "from torch.nn import warp", "torch.ones(1).warp()"]
)
def test_a_missing_name_is_named_with_a_pointer_to_the_table(tmp_path, line):
    done = run(tmp_path, f"import torch\n{line}", script=("-m", "my script"))
    message = done.stderr[done.stderr.rindex("Error") :]
    assert done.returncode == 1 and "warp" in message and message.count("docs/coverage.md") == 1


def test_a_missing_script_is_refused():
    result = CliRunner().invoke(main, ["run", "nowhere.py"])
    assert result.exit_code == 2 and "'nowhere.py' does not exist" in result.output
