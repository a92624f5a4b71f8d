//! One end of the connection between the supervisor and a worker. Messages go through the pipes, and large tensors
//! through a window of shared memory, where there is one.

use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::framing;
use crate::util::platform;
use crate::util::platform::SharedMemory;

/// Small enough to stay in the processor's cache between the two copies.
pub const WINDOW_BYTES: usize = 4 << 20;
/// Below this, the signals cost more than the window saves.
const LEAST_SHARED_BYTES: usize = 64 << 10;

pub struct Link<R, W> {
    pub reader: BufReader<R>,
    /// `None` once this end has hung up.
    pub writer: Option<W>,
    pub window: Option<SharedMemory>,
}

/// Both ends must cut tensors at the same places.
pub fn open_window(path: &Path) -> Option<SharedMemory> {
    platform::map_shared(path).ok().filter(|window| window.len() == WINDOW_BYTES)
}

impl<R: Read, W: Write> Link<R, W> {
    pub fn new(reader: R, writer: W) -> Self {
        Self { reader: BufReader::new(reader), writer: Some(writer), window: None }
    }

    pub fn send(&mut self, message: &impl Serialize, tensors: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let writer = self.writer.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let lengths: Vec<usize> = tensors.iter().map(|bytes| bytes.as_ref().len()).collect();
        let Some(window) = self.window.as_mut().filter(|_| lengths.iter().sum::<usize>() >= LEAST_SHARED_BYTES) else {
            return framing::send(writer, &(message, Vec::<usize>::new()), tensors);
        };
        framing::send(writer, &(message, lengths), &tensors[..0])?;
        let mut filled = 0;
        for piece in tensors.iter().flat_map(|bytes| bytes.as_ref().chunks(WINDOW_BYTES)) {
            if filled + piece.len() > WINDOW_BYTES {
                writer.write_all(&[0])?;
                self.reader.read_exact(&mut [0])?;
                filled = 0;
            }
            window[filled..][..piece.len()].copy_from_slice(piece);
            filled += piece.len();
        }
        writer.write_all(&[0])
    }

    /// Refuses tensors of more than `limit` bytes in all.
    pub fn receive<T: DeserializeOwned>(&mut self, limit: usize) -> io::Result<(T, Vec<Vec<u8>>)> {
        let ((message, lengths), mut tensors): ((T, Vec<usize>), _) = framing::receive(&mut self.reader, limit)?;
        if lengths.is_empty() {
            return Ok((message, tensors));
        }
        let fits = tensors.is_empty() && lengths.iter().fold(0usize, |sum, one| sum.saturating_add(*one)) <= limit;
        let window = self.window.as_ref().filter(|_| fits).ok_or(io::ErrorKind::InvalidData)?;
        self.reader.read_exact(&mut [0])?;
        let mut taken = 0;
        for length in lengths {
            let mut bytes = Vec::with_capacity(length);
            while bytes.len() < length {
                let piece = WINDOW_BYTES.min(length - bytes.len());
                if taken + piece > WINDOW_BYTES {
                    self.writer.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(&[0])?;
                    self.reader.read_exact(&mut [0])?;
                    taken = 0;
                }
                bytes.extend_from_slice(&window[taken..][..piece]);
                taken += piece;
            }
            tensors.push(bytes);
        }
        Ok((message, tensors))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn echo(tensors: &[Vec<u8>], limit: usize, shares: bool) -> io::Result<Vec<Vec<u8>>> {
        let ((far_reader, near_writer), (near_reader, far_writer)) = (io::pipe()?, io::pipe()?);
        let (mut near, mut far) = (Link::new(near_reader, near_writer), Link::new(far_reader, far_writer));
        let file = tempfile::NamedTempFile::new()?;
        file.as_file().set_len(if shares { WINDOW_BYTES as u64 } else { 0 })?;
        (near.window, far.window) = (open_window(file.path()), open_window(file.path()));
        assert_eq!(near.window.is_some(), shares);
        std::thread::spawn(move || far.receive::<u8>(usize::MAX).and_then(|(_, tensors)| far.send(&8u8, &tensors)));
        near.send(&7u8, tensors)?;
        near.receive::<u8>(limit).map(|(_, tensors)| tensors)
    }

    #[test]
    fn tensors_come_back_whole_with_a_window_and_without() {
        let pattern: Vec<u8> = (0..251).collect::<Vec<_>>().repeat(2 * WINDOW_BYTES / 250);
        let lengths = [3, 0, 2 * WINDOW_BYTES + 5, WINDOW_BYTES - 5, 1, WINDOW_BYTES];
        let tensors: Vec<Vec<u8>> =
            (0..).zip(lengths).map(|(skip, length)| pattern[skip..][..length].to_vec()).collect();
        let total = lengths.iter().sum();
        for shares in [false, true] {
            assert!(echo(&tensors, total, shares).unwrap() == tensors);
            assert!(echo(&tensors[..2], total, shares).unwrap() == tensors[..2]);
            assert!(echo(&tensors, total - 1, shares).is_err());
        }
    }
}
