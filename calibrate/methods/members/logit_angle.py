"""The member `logit-angle`: the response is weak for the latent's size."""

from calibrate.methods.members.member import Member, Share, Shares
from calibrate.methods.method import untuned
from runtime.scorers.members.logit_angle import LogitAngle

MEMBER = Member("logit-angle", untuned(lambda _: LogitAngle()), Shares(general=Share(normal=0.9)))
