"""From a `FitSpecification` and a `Dataset` to an `Estimate`. Start at `driver.fit_model`."""
