"""The default detector: a centerline network and an ensemble of vertebra networks."""
