//! The Runpod provider for overbrainer.
