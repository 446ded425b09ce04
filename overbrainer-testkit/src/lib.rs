//! A Runpod emulator, a delay proxy and a simulated cloud for testing overbrainer.
