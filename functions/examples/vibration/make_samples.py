"""Writes healthy.wav and worn.wav: one second from a simulated accelerometer on a motor."""

import math
import random
import struct
import wave
from pathlib import Path

RATE = 6400
FULL_SCALE = 2**15
GRAVITY = 0.25
NOISE = 0.02

# Amplitudes by frequency in Hz: a shaft at 1,500 rpm, and the tone that a worn bearing adds.
HEALTHY = {25.0: 0.10, 50.0: 0.04}
WORN = HEALTHY | {162.5: 0.35}


def record(name: str, tones: dict[float, float]) -> None:
    noise = random.Random(1)
    frames = bytearray()
    for index in range(RATE):
        phase = math.tau * index / RATE
        value = sum(amplitude * math.sin(hz * phase) for hz, amplitude in tones.items())
        value += GRAVITY + noise.uniform(-NOISE, NOISE)
        frames += struct.pack("<h", round(value * FULL_SCALE))

    with wave.open(str(Path(__file__).with_name(name)), "wb") as wav:
        wav.setnchannels(1)
        wav.setsampwidth(2)
        wav.setframerate(RATE)
        wav.writeframes(frames)


if __name__ == "__main__":
    record("healthy.wav", HEALTHY)
    record("worn.wav", WORN)
