//! One message on a stream: its length, the message, and then tensors as raw bytes.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A longer message is taken for garbage from a damaged worker.
const MAX_MESSAGE_BYTES: u64 = 1 << 24;

pub fn send(stream: &mut impl Write, message: &impl Serialize, tensors: &[impl AsRef<[u8]>]) -> io::Result<()> {
    let lengths: Vec<usize> = tensors.iter().map(|bytes| bytes.as_ref().len()).collect();
    let head = postcard::to_stdvec(&(message, lengths)).map_err(io::Error::other)?;
    stream.write_all(&[&(head.len() as u64).to_le_bytes()[..], &head].concat())?;
    tensors.iter().try_for_each(|bytes| stream.write_all(bytes.as_ref()))
}

/// Refuses tensors of more than `limit` bytes in all.
pub fn receive<T: DeserializeOwned>(stream: &mut impl Read, limit: usize) -> io::Result<(T, Vec<Vec<u8>>)> {
    let garbage = || io::Error::from(io::ErrorKind::InvalidData);
    let mut length = [0; 8];
    stream.read_exact(&mut length)?;
    let length = Some(u64::from_le_bytes(length)).filter(|length| *length <= MAX_MESSAGE_BYTES).ok_or_else(garbage)?;
    let mut take = |count: usize| {
        let mut bytes = vec![0; count];
        stream.read_exact(&mut bytes).map(|()| bytes)
    };
    let (message, lengths): (T, Vec<usize>) = postcard::from_bytes(&take(length as usize)?).map_err(|_| garbage())?;
    if lengths.iter().fold(0usize, |sum, length| sum.saturating_add(*length)) > limit {
        return Err(garbage());
    }
    Ok((message, lengths.into_iter().map(take).collect::<io::Result<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::protocol::{Observed, Reply};
    use crate::testing::{damaged, seeded};
    use proptest::prelude::*;

    #[test]
    fn tensors_arrive_whole_unless_they_pass_the_limit() {
        let (mut bytes, tensors) = (Vec::new(), [vec![1u8, 2, 3], vec![], vec![4]]);
        send(&mut bytes, &Reply::Seconds(0.5), &tensors).unwrap();
        let (reply, received) = receive::<Reply>(&mut &bytes[..], 4).unwrap();
        assert!(matches!(reply, Reply::Seconds(0.5)));
        assert_eq!(received, tensors);
        assert!(receive::<Reply>(&mut &bytes[..], 3).is_err());
    }

    fn sent(observed: Observed, tensors: &[Vec<u8>]) -> Vec<u8> {
        let mut bytes = Vec::new();
        send(&mut bytes, &Reply::Ran(observed), tensors).unwrap();
        bytes
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 8 * seeded().cases, ..seeded() })]

        #[test]
        fn what_was_sent_arrives_and_leaves_the_next_message(
            violation in any::<Option<String>>(),
            tensors in prop::collection::vec(any::<Vec<u8>>(), 0..4),
        ) {
            let bytes = sent(Observed { violation: violation.clone(), ..Observed::default() }, &tensors).repeat(2);
            let mut stream = &bytes[..];
            let (reply, received) = receive::<Reply>(&mut stream, usize::MAX).unwrap();
            prop_assert!(matches!(reply, Reply::Ran(observed) if observed.violation == violation));
            prop_assert_eq!((received, stream.len()), (tensors, bytes.len() / 2));
        }

        #[test]
        fn a_damaged_message_never_passes_the_limit(
            bytes in damaged(sent(Observed { violation: Some("x".into()), ..Observed::default() }, &[vec![7; 4]])),
        ) {
            let followed = [bytes, vec![0; 300]].concat();
            if let Ok((_, tensors)) = receive::<Reply>(&mut &followed[..], 4) {
                prop_assert!(tensors.concat().len() <= 4);
            }
        }

        #[test]
        fn a_message_that_is_cut_short_is_an_error(text in ".{0,40}", share in 0.0..1.0f64) {
            let mut bytes = Vec::new();
            send(&mut bytes, &Reply::Error(text), &[[7u8; 20]]).unwrap();
            let kept = (share * bytes.len() as f64) as usize;
            prop_assert!(receive::<Reply>(&mut &bytes[..kept], 20).is_err());
        }
    }
}
