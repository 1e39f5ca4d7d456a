"""The plots and forms that the panels are made of."""
