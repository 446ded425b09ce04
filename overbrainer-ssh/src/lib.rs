//! The SSH transport for overbrainer.
