"""The member `energy`: no class responds."""

from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.method import untuned
from runtime.scorers.softmax import Energy

MEMBER = Member("energy", untuned(lambda _: Energy()), Shares(general=Share(normal=0.4)))
