"""What loading says on a machine whose GPU, build of torch or tools do not suit the settings."""

import pytest
import torch
from foveate.engine.config import EngineConfig
from foveate.engine.placement import placement
from foveate.errors import InputError

WHEEL = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def card(monkeypatch):
    """Make torch report a GPU of a given compute capability."""

    def install(major, minor):
        answers = {
            "is_available": True,
            "set_device": None,
            "get_arch_list": WHEEL,
            "get_device_capability": (major, minor),
            "get_device_name": "Card",
            "is_bf16_supported": major >= 8,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        monkeypatch.setattr(torch.version, "cuda", "13.0")

    return install


def dtype_for(**settings):
    device, dtype = placement(EngineConfig(model="any", **settings))
    assert device.type == "cuda"
    return dtype


@pytest.mark.parametrize("capability", [(8, 0), (8, 9), (9, 0), (10, 3), (13, 0)])
def test_a_recent_card_computes_in_bf16_unless_told_otherwise(card, capability):
    card(*capability)
    assert dtype_for(compile=False) == torch.bfloat16
    assert dtype_for(compile=False, bf16=False) == torch.float32


def test_a_t4_computes_in_fp32_and_refuses_bf16(card):
    card(7, 5)
    assert dtype_for(compile=False) == torch.float32
    with pytest.raises(InputError, match=r"compute capability 8\.0.*--bf16 false"):
        dtype_for(compile=False, bf16=True)


@pytest.mark.parametrize(("major", "minor"), [(7, 0), (6, 1), (11, 0)])
def test_a_wheel_without_the_cards_kernels_is_named(card, major, minor):
    card(major, minor)
    with pytest.raises(InputError, match=rf"no kernels for this Card \(sm_{major}{minor}\).*pytorch\.org"):
        dtype_for(compile=False)


@pytest.mark.parametrize("compile", [None, True])
def test_missing_build_tools_are_named_only_when_compiling(card, monkeypatch, tmp_path, compile):
    card(9, 0)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sysconfig.get_path", lambda *_: str(tmp_path))
    monkeypatch.setattr("foveate.engine.placement.find_spec", lambda name: True)
    with pytest.raises(InputError, match=r"C compiler.*apt install gcc.*Python\.h.*-dev.*--compile false"):
        dtype_for(compile=compile)
    assert dtype_for(compile=False) == torch.bfloat16

    (tmp_path / "Python.h").touch()
    with pytest.raises(InputError, match=r"needs a C compiler \([^)]*\); install"):
        dtype_for(compile=compile)
    (tmp_path / "clang").touch(0o755)
    assert dtype_for(compile=compile) == torch.bfloat16
