"""The member `energy`: no class responds."""

from calibrate.methods.members.member import Member, Weights
from calibrate.methods.method import untuned
from runtime.scorers.softmax import Energy

MEMBER = Member("energy", untuned(lambda _: Energy()), Weights(general=0.4))
