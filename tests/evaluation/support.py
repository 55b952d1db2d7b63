import functools
import subprocess

from voxtral_rt.audio.clips import decode

MAN, WOMAN = "en-us", "en-us+f4"


def wav(text, voice=MAN):
    """Speech that depends on no checkpoint."""
    return subprocess.check_output(["espeak-ng", "-v", voice, "-s", "150", "--stdout", text])


@functools.cache
def spoken(text, voice=MAN):
    return decode(wav(text, voice))
