"""From a prepared clip to a voice's codes. Importing this package does not import torch."""

from voxtral_rt.enrolment.enroller import Enrolled, Enroller, has_encoder

__all__ = ["Enrolled", "Enroller", "has_encoder"]
