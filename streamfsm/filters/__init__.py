"""Stream rewriters between an attempt and the response. One that is not needed is not in the chain."""
