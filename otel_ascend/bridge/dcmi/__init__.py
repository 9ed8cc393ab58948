"""Device health through DCMI, the management library of the Ascend driver."""
