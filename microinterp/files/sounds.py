"""Recordings, cut into the windows that a model of raw sound takes."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

from microinterp.files.ports import Port, affine
from microinterp.files.reading import Reading, Samples
from microinterp.files.scaling import from_real, normalize
from microinterp.schema import Array, InputError

PCM = np.iinfo(np.int16)


def read_sound(path: Path, port: Port, reading: Reading) -> Samples:
    if port.dtype.itemsize == 1 or port.size < 2 or port.size not in port.shape:
        raise InputError(
            f"it is sound, but input {port} takes features and not a waveform; "
            "run the model's front end on it first"
        )
    try:
        channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.SoundFileError as error:
        raise InputError(f"it cannot be read as sound ({error})") from None
    if not channels.size:
        raise InputError("it holds no sound")
    notes = [f"{channels.shape[1]} channels are mixed into one"] if channels.shape[1] > 1 else []
    wave = channels.mean(axis=1)
    wanted = reading.sample_rate or port.metadata.sample_rate
    if not wanted:
        notes.append(f"sound stays at {rate} Hz; pass --sample-rate if the model expects another")
    elif wanted != rate:
        notes.append(f"sound is resampled from {rate} Hz to {wanted} Hz")
        wave, rate = _resampled(wave, max(round(len(wave) * wanted / rate), 1)), wanted
    hop = reading.hop or port.size
    notes.append(f"windows of {port.size} samples start {hop} apart")
    if len(wave) < port.size:
        notes.append("a recording shorter than a window is padded with silence")
        wave = np.pad(wave, (0, port.size - len(wave)))
    elif (len(wave) - port.size) % hop:
        notes.append("what follows the last whole window is left out")
    windows = sliding_window_view(_scaled(wave, port, reading, notes), port.size)[::hop]
    places = [f" at {number * hop / rate:.2f} s" for number in range(len(windows))]
    arrays = [window.reshape(port.shape) for window in windows]
    return Samples(arrays, places if len(places) > 1 else [""], notes)


def _resampled(wave: Array, length: int) -> Array:
    """Cutting or extending the spectrum changes the rate without aliasing."""
    resampled = np.fft.irfft(np.fft.rfft(wave), length) * (length / len(wave))
    return resampled.astype(np.float32)


def _scaled(wave: Array, port: Port, reading: Reading, notes: list[str]) -> Array:
    takes_pcm = port.dtype.kind in "iu" and not affine(port.info)
    if takes_pcm or reading.values == "stored":
        notes.append(f"samples are 16-bit PCM, {PCM.min} to {PCM.max}")
        return np.asarray(np.clip(np.round(wave * -PCM.min), PCM.min, PCM.max), port.dtype)
    notes.append("samples are scaled to -1 to 1")
    if reading.mean or reading.std:
        wave = normalize(wave[:, None], reading.mean, reading.std, notes)[:, 0]
    return from_real(wave, port, notes)
