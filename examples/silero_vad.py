"""Pretrained Silero VAD with default options, run with its state fed back on unheard speech.

Pass a folder of 16 kHz WAV files, or install Debian's `pocketsphinx-testdata`.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import soundfile
import torch
from executorch.export import ExportSession
from safetensors.torch import load_file
from torch import Tensor, nn

from neutron_recipes import NeutronRecipeConfig, NXPRecipeType, Simulator, explain, export_model

SPEECH = Path("/usr/share/pocketsphinx/test/data")
RATE = 16_000
# Each call gets 32 ms of new audio, after the last 4 ms of the call before.
HOP, CONTEXT = 512, 64
BINS, HIDDEN = 129, 128
# Each recording is heard loud in a quiet room, and soft in a noisy one: (gain, noise).
ROOMS = ((1.0, 0.001), (0.4, 0.004))
LEAST_AGREEMENT = 0.98

Step = Callable[[Tensor, Tensor, Tensor], Sequence[Tensor]]


class SileroVad(nn.Module):
    """From a window of audio and the LSTM's state to the chance of speech and the next state."""

    def __init__(self) -> None:
        super().__init__()
        self.stft_conv = nn.Conv1d(1, 2 * BINS, 256, stride=128, bias=False)
        self.conv1 = nn.Conv1d(BINS, 128, 3, padding=1)
        self.conv2 = nn.Conv1d(128, 64, 3, stride=2, padding=1)
        self.conv3 = nn.Conv1d(64, 64, 3, stride=2, padding=1)
        self.conv4 = nn.Conv1d(64, HIDDEN, 3, padding=1)
        self.lstm_cell = nn.LSTMCell(HIDDEN, HIDDEN)
        self.final_conv = nn.Conv1d(HIDDEN, 1, 1)

    def forward(self, audio: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        padded = nn.functional.pad(audio[:, None], (0, CONTEXT), "reflect")
        real, imaginary = self.stft_conv(padded).split(BINS, 1)
        features = (real**2 + imaginary**2).sqrt()
        for layer in (self.conv1, self.conv2, self.conv3, self.conv4):
            features = layer(features).relu()
        hidden, cell = self.lstm_cell(features.flatten(1), (hidden, cell))
        return self.final_conv(hidden.relu()[..., None]).sigmoid().flatten(1), hidden, cell


def pretrained() -> nn.Module:
    # Importing the package would need its dependencies.
    weights = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    model = SileroVad()
    model.load_state_dict(load_file(weights))
    return model.eval().requires_grad_(False)


def read_speech(folder: Path) -> list[Tensor]:
    recordings = []
    for path in sorted(each for each in folder.rglob("*") if each.suffix.lower() == ".wav"):
        frames, rate = soundfile.read(path, dtype="float32", always_2d=True)
        if rate != RATE:
            raise SystemExit(f"{path} has {rate} samples a second, and the model needs {RATE}.")
        recordings.append(torch.from_numpy(frames).mean(1))
    if len(recordings) < 2:
        raise SystemExit(f"{folder} has fewer than two WAV files. {__doc__.splitlines()[-1]}")
    return recordings


def streams(recordings: Sequence[Tensor], seed: int) -> list[Tensor]:
    """One for each room: the recordings in a row, with a pause of a second before each."""
    generator = torch.Generator().manual_seed(seed)
    speech = torch.cat([nn.functional.pad(each, (RATE, 0)) for each in recordings])
    return [
        gain * speech + noise * torch.randn(len(speech), generator=generator)
        for gain, noise in ROOMS
    ]


def roll(step: Step, audio: Sequence[Tensor]) -> Iterator[tuple[tuple[Tensor, ...], float]]:
    """Each call's inputs and its chance of speech. The state comes from `step`'s own last call."""
    for stream in audio:
        state = [torch.zeros(1, HIDDEN), torch.zeros(1, HIDDEN)]
        for window in stream.unfold(0, CONTEXT + HOP, HOP):
            inputs = (window[None].clone(), *state)
            chance, *state = step(*inputs)
            yield inputs, float(chance)


def decisions(step: Step, audio: Sequence[Tensor]) -> Tensor:
    return torch.tensor([chance > 0.5 for _, chance in roll(step, audio)])


def evaluate(model: nn.Module, audio: Sequence[Tensor], session: ExportSession) -> list[str]:
    """Prints the figures, and returns the targets that the program misses."""
    expected, actual = decisions(model, audio), decisions(Simulator(session), audio)
    agreement = float((expected == actual).float().mean())
    print(
        f"{agreement:.1%} of {len(expected):,} decisions equal the float model's, "
        f"which hears speech in {expected.float().mean():.0%}."
    )
    return [f"Fewer than {LEAST_AGREEMENT:.0%} are equal."] if agreement < LEAST_AGREEMENT else []


def prepare(
    folder: Path = SPEECH,
) -> tuple[nn.Module, NeutronRecipeConfig, Callable[[ExportSession], list[str]]]:
    """The model, its config, and the check of an export on the other half of the recordings."""
    model, recordings = pretrained(), read_speech(folder)
    samples = [inputs for inputs, _ in roll(model, streams(recordings[::2], seed=0))]
    shapes = [tuple(each.shape) for each in samples[0]]
    config = NeutronRecipeConfig(shapes, calibration_data=samples)
    return model, config, partial(evaluate, model, streams(recordings[1::2], seed=1))


def main() -> None:
    torch.set_num_threads(1)  # Its tensors are so small that threads only wait for each other.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=SPEECH)
    model, config, check = prepare(parser.parse_args().folder)
    session = export_model(model, NXPRecipeType.INT8_PTQ_NEUTRON, config)
    print(explain(session).summary())
    if misses := check(session):
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    main()
