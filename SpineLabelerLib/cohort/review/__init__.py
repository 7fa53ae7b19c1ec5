"""The local web application in which a user reviews the results of a batch."""
