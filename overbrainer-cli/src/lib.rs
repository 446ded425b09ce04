//! Run a job on the cheapest GPU pod that fits, and never forget the pod.
