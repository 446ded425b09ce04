//! The lock that gives a run one driver. The OS releases it however the process ends.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

use super::private_folder;
use crate::lifecycle::Mode;

const FILE_NAME: &str = "driver.lock";

/// In the file, after the process id of a driver that hands over when asked.
const YIELDS: &str = " background";

/// Held by a run's driver. The file holds the driver's process id.
pub(crate) struct DriverLock(File);

impl DriverLock {
    /// Takes the lock in a run's folder, unless it is held. It can also appear held for an
    /// instant because of [`is_held`](Self::is_held).
    pub fn try_take(folder: &Path, mode: Mode) -> io::Result<Option<Self>> {
        private_folder(folder)?;
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join(FILE_NAME))?;
        match file.try_lock() {
            Ok(()) => {
                // A full disk must not keep a driver from ending its pod.
                let holder = format!(
                    "{}{}",
                    std::process::id(),
                    if mode == Mode::Background { YIELDS } else { "" }
                );
                let _ = file.set_len(0).and_then(|()| file.write_all(holder.as_bytes()));
                Ok(Some(Self(file)))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn is_held(folder: &Path) -> bool {
        is_locked(&folder.join(FILE_NAME))
    }

    /// Names the holder, if that is a driver which hands over when asked.
    pub fn yielding_holder(folder: &Path) -> Option<String> {
        std::fs::read_to_string(folder.join(FILE_NAME))
            .ok()
            .filter(|holder| holder.ends_with(YIELDS))
    }
}

/// Whether some process holds an exclusive lock on that file.
pub(crate) fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().map(|()| file.unlock()).is_err())
}

impl Drop for DriverLock {
    fn drop(&mut self) {
        // Closing alone would not do while a child between fork and exec shares the file.
        let _ = self.0.unlock();
    }
}
