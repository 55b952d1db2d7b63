"""Telephone calls over Twilio Media Streams, and a simulator of Twilio to test them with."""

from voxtral_rt.errors import CallEndedError, SimulatedCallError
from voxtral_rt.telephony.app import TwilioApp
from voxtral_rt.telephony.call import Call, Key, Utterance
from voxtral_rt.telephony.simulator import SimulatedCall

__all__ = ["Call", "CallEndedError", "Key", "SimulatedCall", "SimulatedCallError", "TwilioApp", "Utterance"]
