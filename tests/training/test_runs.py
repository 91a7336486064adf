"""A run's folder, its faults, its records and the models that it leaves."""

import errno
import gc
import json
import os
import re
import resource
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from filelock import FileLock
from foveate.engine.language_model import PackedLM
from foveate.engine.loading import load_model
from foveate.engine.packing import pack
from foveate.engine.sampling.sampler import Sampler
from foveate.engine.sequences import Example
from foveate.env import Video, VideoEnv, VideoError
from foveate.errors import InputError
from foveate.policy import ModelConfig, Trajectory, load_policy
from foveate.scripts.cli import main
from foveate.sft.config import SftConfig
from foveate.sft.dialogues import read_dialogues, write_dialogues
from foveate.sft.sft import Sft
from foveate.storage.records import read_records
from foveate.tasks import DataConfig, write_questions
from foveate.training import loop
from foveate.training.parts import assemble
from foveate.training.preflight import held_out_questions
from foveate.training.ranks import zero_settings
from foveate.training.run import Run
from peft import LoraConfig, PeftModel, get_peft_model
from runs import ENV, first_gradient, fit, grpo_stage, logged, models_for, plain_score, run, tensors, unfinished
from safetensors.torch import load_file
from servers import fails, says, serving, text_of
from transformers import AutoModelForImageTextToText, AutoProcessor

SFT = "--max_steps 3 --save_steps 1 --learning_rate 1e-2 --dialogues_per_step 2 --max_new_tokens 2"
GRPO = "--max_steps 2 --num_generations 2 --max_new_tokens 4 --max_turns 2"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def sft(qwen, data):
    return lambda out, flags="": run("train_sft", qwen, data / "dialogues.jsonl", out, f"{SFT} {flags}")


@pytest.fixture(scope="module")
def finished(sft, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    sft(out)
    return out


@pytest.fixture
def stopped(finished, tmp_path):
    """The same run, with `checkpoint-2` as its newest."""
    return shutil.copytree(finished, tmp_path / "stopped", ignore=unfinished)


@pytest.fixture
def own_data(data, tmp_path):
    """The dialogues are written again, or they would find a video that is deleted here at its old path."""
    folder = shutil.copytree(data, tmp_path / "data")
    write_dialogues(folder / "dialogues.jsonl", read_dialogues(folder / "dialogues.jsonl"))
    return folder


def test_a_run_leaves_its_settings_versions_metrics_and_episodes(finished):
    assert json.loads((finished / "run.json").read_text())["config"]["adam_beta2"] == 0.999
    [launch] = json.loads((finished / "launches.json").read_text())["launches"]
    assert launch["versions"]["torch"] in torch.__version__
    assert [step["step"] for step in logged(finished)[0]] == [1, 2, 3]
    assert [record["step"] for record in read_records(finished / "trajectories.jsonl")] == [3, 3]
    assert {path.name for path in finished.iterdir() if path.is_dir()} == {"checkpoint-2", "checkpoint-3"}
    assert (finished / "report.html").exists()


def test_a_used_folder_is_never_overwritten(sft, finished, stopped, capsys):
    before = contents(finished) | contents(stopped)
    sft(finished)
    assert "finished already" in capsys.readouterr().out
    for out in (finished, stopped):
        with pytest.raises(SystemExit, match=re.escape("learning_rate: was 0.01, is now 0.5")):
            sft(out, "--learning_rate 0.5")
    with pytest.raises(SystemExit, match=r"would overwrite .*checkpoint-3"):
        sft(finished, f"--resume_from_checkpoint {finished}/checkpoint-2")
    with pytest.raises(SystemExit, match="not from this run"):
        sft(finished / "checkpoint-3")
    with FileLock(stopped / ".lock"), pytest.raises(SystemExit, match="another process"):
        sft(stopped)
    assert contents(finished) | contents(stopped) == before


def test_changed_data_or_weights_behind_the_same_path_are_refused(qwen, finished, own_data, tmp_path):
    model = shutil.copytree(qwen, tmp_path / "model")
    out = tmp_path / "out"
    file = own_data / "dialogues.jsonl"
    run("train_sft", model, file, out, SFT)
    (out / "config.json").unlink()
    shutil.copy(finished / "model.safetensors", model)
    with pytest.raises(SystemExit, match="of the model have changed"):
        run("train_sft", model, file, out, SFT)
    with pytest.raises(SystemExit, match="trained from another model"):
        run("train_sft", model, file, tmp_path / "other", f"{SFT} --resume_from_checkpoint {out}/checkpoint-2")
    file.write_text("".join(file.read_text().splitlines(keepends=True)[1:]))
    with pytest.raises(SystemExit, match="the dialogues have changed"):
        run("train_sft", model, file, out, SFT)


@pytest.mark.parametrize(
    "damage", ["", "model.safetensors", "checkpoint.json", "state/model.language_model.norm.weight.safetensors"]
)
def test_the_run_resumes_from_the_newest_whole_checkpoint(sft, finished, tmp_path, damage):
    out = shutil.copytree(finished, tmp_path / "out")
    (out / "config.json").unlink()
    if damage:
        os.truncate(out / "checkpoint-3" / damage, 9)
    sft(out, "--save_total_limit 5 --save_steps 2")
    assert json.loads((out / "launches.json").read_text())["launches"][1]["from"][-1] == ("2" if damage else "3")
    for file in ("model.safetensors", "checkpoint-3/model.safetensors"):
        assert (out / file).read_bytes() == (finished / file).read_bytes()
    assert [step["loss"] for step in logged(out)[0]] == [step["loss"] for step in logged(finished)[0]]
    assert (out / "config.json").exists()


@pytest.mark.parametrize("where", ["weights", "flush", "metrics"])
def test_a_full_disk_leaves_the_last_checkpoint_whole(sft, finished, stopped, monkeypatch, where):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(stopped / "checkpoint-2")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"(?i)free some space"):
        if where != "weights":
            patch.setattr({"flush": "os.fsync", "metrics": "foveate.training.log.Log._append"}[where], full)
        try:  # With this limit the kernel refuses a write in the middle of a file, as a full disk does.
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, limits[1]) if where == "weights" else limits)
            sft(stopped, "--save_total_limit 1")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(stopped / "checkpoint-2") == before
    assert [path.name for path in stopped.iterdir() if path.is_dir()] == ["checkpoint-2"]
    sft(stopped)
    torch.testing.assert_close(tensors(stopped), tensors(finished), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("owner", "method", "advice"),
    [(Sampler, "proceed", "batch_size"), (PackedLM, "reply_states", "micro_batch_tokens")],
)
def test_lack_of_memory_names_a_setting_and_leaves_the_folder_free(
    qwen, data, tmp_path, monkeypatch, owner, method, advice
):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=f"out of GPU memory .*: lower .*{advice}"):
        patch.setattr(owner, method, exhausted)
        run("train_grpo", qwen, data / "questions.jsonl", tmp_path, GRPO)
    run("train_grpo", qwen, data / "questions.jsonl", tmp_path, f"{GRPO} --max_pixels 3136")
    assert (tmp_path / "config.json").exists()


@pytest.mark.parametrize(("command", "file", "flags"), [("sft", "dialogues", SFT), ("grpo", "questions", GRPO)])
def test_unreadable_videos_are_skipped_named_and_counted(qwen, own_data, tmp_path, capsys, command, file, flags):
    (own_data / "0.mp4").write_text("not a video")
    (own_data / "3.mp4").unlink()
    if command == "sft":
        flags += " --dialogues_per_step 8"
    run(f"train_{command}", qwen, own_data / f"{file}.jsonl", tmp_path / "out", flags)
    skipped = {entry["video_path"] for entry in read_records(tmp_path / "out/skipped.jsonl")}
    assert skipped == {str(own_data / "0.mp4"), str(own_data / "3.mp4")}
    assert len(re.findall(r"Skipping a video: .*[03]\.mp4", capsys.readouterr().err)) == 2
    assert all(step["skipped_videos"] == 2 and step["entropy"] > 0 for step in logged(tmp_path / "out")[0])

    (own_data / "1.mp4").write_bytes(b"")
    with pytest.raises(SystemExit, match=r"(?s)3 of the 4 videos.*0\.mp4.*--videos"):
        run(f"train_{command}", qwen, own_data / f"{file}.jsonl", tmp_path / "never", flags)
    assert not (tmp_path / "never").exists()


def test_a_failing_observer_is_not_taken_for_a_bad_video(qwen, data, tmp_path, capsys):
    with serving(lambda body: fails(500) if "video 1" in text_of(body) else says("a dog")) as server:
        flags = f"{GRPO} --max_steps 1 --observer eyes --observer_base_url {server.url} --max_retries 0"
        run("train_grpo", qwen, data / "questions.jsonl", tmp_path / "one", flags)
        said = capsys.readouterr().err
        assert "question q1, as a server failed" in said and "Skipping a video" not in said
        assert [record["kind"] for record in read_records(tmp_path / "one/skipped.jsonl")] == ["server"]
        assert logged(tmp_path / "one")[0][0]["error_rate"] == 0.25
        server.script = [fails(500)]
        with pytest.raises(SystemExit, match=r"(?s)4 of the 4 questions.*500.*--observer_base_url"):
            run("train_grpo", qwen, data / "questions.jsonl", tmp_path / "all", flags)


def break_video(monkeypatch, name):
    def frames_at(video, times, read=Video.frames_at):
        if str(video.path).endswith(name):
            raise VideoError(f"{video.path} is damaged")
        return read(video, times)

    monkeypatch.setattr(Video, "frames_at", frames_at)


def test_sft_never_learns_from_a_frame_that_failed_to_decode(qwen, data, tmp_path, monkeypatch):
    def gradient(dialogues):
        config = SftConfig(output_dir=str(tmp_path), data="")
        grads = first_gradient(Sft(models_for(qwen, config), dialogues, config)).grads.values()
        return torch.nn.functional.normalize(torch.cat([grad.flatten() for grad in grads]), dim=0)

    dialogues = read_dialogues(data / "dialogues.jsonl")
    expected = gradient([dialogue for dialogue in dialogues if dialogue.question.id != "q1"])
    break_video(monkeypatch, "1.mp4")
    torch.testing.assert_close(gradient(dialogues), expected)
    assert [entry["video_path"] for entry in read_records(tmp_path / "skipped.jsonl")] == [str(data / "1.mp4")]


def test_a_frame_lost_between_sampling_and_the_update_is_skipped(qwen, questions, tmp_path, monkeypatch):
    stage = grpo_stage(qwen, questions[:2], tmp_path, max_steps=2, num_iterations=2)
    stage.models.policy.env_config = replace(ENV, max_new_tokens=4)
    stage.models.policy.frame_loader.max_bytes = 0
    trained = []

    def make_packs(*arguments, make=loop.make_packs):
        break_video(monkeypatch, "1.mp4")
        return make(*arguments)

    def loss(batch, micro_batch, *arguments, compute=stage.loss):
        trained.extend(batch.examples[index] for index in micro_batch.paths)
        return compute(batch, micro_batch, *arguments)

    monkeypatch.setattr(loop, "make_packs", make_packs)
    stage.loss = loss
    fit(stage)
    assert {frame.path for example in trained for *_, frame in example.prompt.frames} == {questions[0].video_path}
    assert logged(tmp_path)[0][0]["skipped_videos"] == 1 and logged(tmp_path)[0][0]["sampler_gap"] < 1e-4


def test_host_memory_holds_one_batch_however_long_the_run(qwen, questions, tmp_path):
    stage = grpo_stage(qwen, questions[:2], tmp_path, max_steps=6, learning_rate=0)
    stage.models.policy.env_config = replace(ENV, max_new_tokens=2, max_turns=2)
    alive = []
    with assemble(stage) as training:
        for step in loop.take_steps(training):
            if step in (2, 6):
                gc.collect()
                alive.append(sum(type(each) in (Trajectory, Example, torch.Tensor) for each in gc.get_objects()))
    assert alive[1] <= alive[0]


def scores(model, folder, question):
    """Log-probabilities by plain transformers, with the processor in `folder`."""
    policy = load_policy(ModelConfig(model=str(folder), use_cpu=True))
    return plain_score(model, policy, VideoEnv([question], ENV).reset()[0], range(20, 60)).detach()


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_saved_and_merged_models_give_the_trained_logits(request, family, lora, data, questions, tmp_path):
    start = request.getfixturevalue(family)
    out = tmp_path / "run"
    config = SftConfig(output_dir=str(out), data="", max_steps=2, learning_rate=1e-2, use_peft=lora)
    models = models_for(start, config)
    fit(Sft(models, read_dialogues(data / "dialogues.jsonl")[:2], config))
    example = Example(models.policy.renderer.prompt(VideoEnv(questions[:1], ENV).reset()[0]), range(20, 60))
    [(packed, features)] = models.policy.frame_loader.stream(pack([example.inputs], 1))
    trained = models.lm.logprobs(packed, features, [example])[0].detach()
    folders = [out, out / "checkpoint-2"]
    if lora:
        folders.append(tmp_path / "merged")
        main(["merge", "--model", str(out), "--output_dir", str(tmp_path / "merged")])
        assert "lora" not in "".join(load_file(tmp_path / "merged/model.safetensors"))
        assert load_policy(str(tmp_path / "merged")).env_config == ENV
    for folder in folders:
        assert AutoProcessor.from_pretrained(folder).chat_template
        found = scores(AutoModelForImageTextToText.from_pretrained(folder), folder, questions[0])
        print(family, folder.name, (found - trained).abs().max().item())
        torch.testing.assert_close(found, trained, atol=1e-4, rtol=0)
    assert (scores(AutoModelForImageTextToText.from_pretrained(start), out, questions[0]) - trained).abs().max() > 0.1


def test_merging_a_lora_on_a_tied_head_leaves_the_embedding_alone(qwen, questions, tmp_path):
    config = LoraConfig(target_modules=["lm_head"], init_lora_weights=False)
    lora = get_peft_model(load_model(ModelConfig(model=qwen, use_cpu=True))[0], config)
    lora.save_pretrained(tmp_path / "lora", save_embedding_layers=False)
    merge = ["merge", "--model", str(tmp_path / "lora"), "--output_dir", str(tmp_path / "merged")]
    main(merge)
    merged = AutoModelForImageTextToText.from_pretrained(tmp_path / "merged")
    torch.testing.assert_close(*(scores(model, qwen, questions[0]) for model in (merged, lora)), atol=1e-4, rtol=0)
    with pytest.raises(SystemExit, match="already holds"):
        main(merge)
    with pytest.raises(SystemExit, match="not a LoRA"):
        main(["merge", "--model", qwen, "--output_dir", str(tmp_path / "other")])


@pytest.mark.parametrize("use_peft", [None, False])
def test_grpo_from_an_sft_lora_has_the_sft_policy_as_its_reference(sft, qwen, questions, tmp_path, use_peft):
    sft(tmp_path / "sft", "--use_peft")
    stage = grpo_stage(str(tmp_path / "sft"), questions, tmp_path / "grpo", use_peft=use_peft)
    models = stage.models
    observation = VideoEnv(questions[:1], ENV).reset()[0]
    for weight in models.network.parameters():
        if weight.requires_grad:
            weight.data.mul_(0.5)
    example = Example(models.policy.renderer.prompt(observation), range(20, 60))
    [(packed, features)] = models.policy.frame_loader.stream(pack([example.inputs], 1))
    policy = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(qwen), tmp_path / "sft")
    expected = plain_score(policy, models.policy, observation, example.reply)
    torch.testing.assert_close(models.reference.logprobs(packed, features, [example])[0], expected, atol=1e-4, rtol=0)
    assert (models.lm.logprobs(packed, features, [example])[0] - expected).abs().max() > 0.1


def test_wandb_is_off_unless_asked_and_gets_a_table_with_frames(qwen, finished, questions, tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "API_KEY": "k" * 40}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    write_questions(tmp_path / "questions.jsonl", questions[:1])
    out = tmp_path / "out"
    run("train_grpo", qwen, tmp_path / "questions.jsonl", out, f"{GRPO} --report_to wandb")
    [offline] = out.glob("wandb/offline-run-*")
    table = json.loads(next(offline.rglob("episodes*.table.json")).read_text())
    rows = [dict(zip(table["columns"], row)) for row in table["data"]]
    records = read_records(out / "trajectories.jsonl")
    assert [row["reward"] for row in rows] == [record["reward"] for record in records] and len(rows) == 2
    assert len(rows[0]["frames"]) == sum(len(turn["frame_times_s"]) for turn in records[0]["turns"]) > 0
    assert b"train/sampler_gap" in next(offline.glob("*.wandb")).read_bytes()
    assert not any(b"k" * 40 in content for content in contents(out).values())
    assert not (finished / "wandb").exists()


def test_a_tracker_that_is_not_installed_is_named(sft, tmp_path):
    with pytest.raises(SystemExit, match="report_to names 'wandbb'"):
        sft(tmp_path, "--report_to wandbb")


def test_a_job_may_keep_its_log_in_the_folder(tmp_path):
    (tmp_path / "slurm-1.out").touch()
    assert not Run({"output_dir": str(tmp_path), "resume_from_checkpoint": None}).finished
    with pytest.raises(InputError, match="is a file"):
        Run({"output_dir": str(tmp_path / "slurm-1.out"), "resume_from_checkpoint": None})


def test_tensorboard_gets_the_metrics(sft, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    sft(tmp_path, "--report_to tensorboard --run_name first")
    events = reader.EventAccumulator(str(tmp_path / "tensorboard/first")).Reload().Scalars("train/loss")
    expected = {step["step"]: step["loss"] for step in logged(tmp_path)[0]}
    assert {event.step: event.value for event in events} == pytest.approx(expected)


def test_the_answers_file_of_the_training_set_stays_out_of_evaluation(data, tmp_path):
    answers = tmp_path / "answers.json"
    answers.write_text('{"q0": "C"}')
    training = DataConfig(data=str(data / "questions.jsonl"), answers_file=str(answers))
    config = SftConfig(output_dir="", data="", eval_data=training.data)
    held_out = held_out_questions(config, training, ModelConfig(model=""))
    assert (training.load()[0].answer, held_out[0].answer) == ("C", "A")


LEAVING = """
import atexit, sys
import torch.distributed as dist
from foveate.engine.config import EngineConfig
from foveate.training.lifetime import running_stage
import foveate.rl.grpo, foveate.sft.sft, foveate.training.loop

assert "transformers.trainer" not in sys.modules
atexit.register(lambda: print("open" if dist.is_initialized() else "closed"))
dist.init_process_group(sys.argv[1], store=dist.HashStore(), rank=0, world_size=1)
with running_stage(EngineConfig(model="", use_cpu=True)):
    pass
assert dist.is_initialized()
with running_stage(EngineConfig(model="", use_cpu=True)):
    if sys.argv[2] == "fails":
        sys.exit()
"""


@pytest.mark.parametrize(
    ("backend", "stage", "group"),
    [
        ("fake", "fails", "open"),
        pytest.param("fake", "ends", "closed", marks=pytest.mark.slow),
        pytest.param("gloo", "fails", "closed", marks=pytest.mark.slow),
    ],
)
def test_a_rank_that_fails_alone_does_not_wait_for_the_others(backend, stage, group):
    """torch's "fake" backend takes NCCL's place. The group lasts from stage to stage, until the process exits."""
    code = f"import torch.testing._internal.distributed.fake_pg{LEAVING}"
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    done = subprocess.run([sys.executable, "-c", code, backend, stage], capture_output=True, text=True, env=env)
    assert (done.returncode, done.stdout.strip()) == (0, group), done.stderr


def test_a_launch_with_fsdp_is_refused(monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(InputError, match=r"FSDP .*zero2"):
        zero_settings()
