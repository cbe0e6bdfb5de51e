"""Answers to a CuTe learner's questions. Nothing here needs a GPU or torch."""
