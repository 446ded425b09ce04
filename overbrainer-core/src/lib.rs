//! The engine that rents a pod, runs a job on it and brings the results home.
