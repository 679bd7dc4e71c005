"""The scorecard: a plan that scores agents on basic abilities."""
