//! Messages over a Unix socket: a 32-bit little-endian length, and then that much MessagePack. A descriptor may come
//! with a message's first byte.

use std::fmt::Display;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const LENGTH_BYTES: usize = 4;
/// Roughly the memory that a decoded value takes, however short its encoding was.
const BYTES_PER_VALUE: usize = 16;

/// Encodes a message for the socket, with its length first.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0; LENGTH_BYTES];
    rmp_serde::encode::write_named(&mut bytes, message).expect("a message holds only plain data");
    // A length over 32 bits is sent as `u32::MAX`, which a reader with a size limit refuses.
    let length = u32::try_from(bytes.len() - LENGTH_BYTES).unwrap_or(u32::MAX);
    bytes[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// Reads one message from a runner. Memory is taken only as its bytes arrive, and never for more than `max_bytes` of them.
pub fn decode<T: DeserializeOwned>(from: &mut dyn Read, max_bytes: usize) -> io::Result<T> {
    let bytes = read_message(from, max_bytes)?;
    let values = CountedReads { bytes: &bytes, reads_left: max_bytes / BYTES_PER_VALUE };
    rmp_serde::from_read(values).map_err(invalid)
}

fn read_message(from: &mut dyn Read, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut length = [0; LENGTH_BYTES];
    from.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > max_bytes {
        return Err(invalid(format_args!("a message of {length} bytes is too long")));
    }
    let mut bytes = Vec::with_capacity(length.min(64 << 10));
    if from.take(length as u64).read_to_end(&mut bytes)? < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}

fn invalid(fault: impl Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{:.200}", fault.to_string()))
}

/// A reader that allows a limited number of `read` calls. Decoding a value takes at least one call, so this bounds the
/// memory of the decoded message.
struct CountedReads<'a> {
    bytes: &'a [u8],
    reads_left: usize,
}

impl Read for CountedReads<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.reads_left =
            self.reads_left.checked_sub(1).ok_or_else(|| io::Error::other("it has too many values"))?;
        self.bytes.read(into)
    }
}

/// Sends the start of `bytes`, and with it the descriptor. Returns how many bytes were sent.
pub fn send_some(socket: &UnixStream, bytes: &[u8], descriptor: Option<BorrowedFd>) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), descriptor.as_slice());
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}

/// Reads one message from the worker, with any descriptor. Nothing may follow it until the runner has answered.
pub(crate) fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<(T, Option<OwnedFd>)> {
    let mut start = [0; 4096];
    let (length, descriptor) = receive_some(socket, &mut start)?;
    let bytes = read_message(&mut start[..length].chain(socket), usize::MAX)?;
    Ok((rmp_serde::from_slice(&bytes).map_err(invalid)?, descriptor))
}

/// Reads some bytes, or none at the socket's end, and any descriptor that came with them.
pub(crate) fn receive_some(socket: &UnixStream, into: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(into)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::other("the runner has too many open files: raise the worker's `ulimit -n`"));
    }
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((received.bytes, descriptor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_message_cannot_decode_to_much_memory() {
        let decoded =
            |count| decode::<Vec<String>>(&mut &encode(&vec![""; count])[..], 16_000).map(|it| it.len());
        assert_eq!(decoded(900).unwrap(), 900);
        assert!(decoded(1100).unwrap_err().to_string().contains("too many values"));
        assert!(decoded(17_000).unwrap_err().to_string().contains("too long"));
    }
}
