"""Detections and truth in, the official figures out. Imports nothing else of Boxwright.

The Keras callbacks are `eval.pascal.Evaluate` and `eval.coco.CocoEval`; `eval.types` says what they need.
"""
