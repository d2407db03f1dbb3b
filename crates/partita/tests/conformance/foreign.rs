//! What other libraries need in order to borrow streams and buffers.

use partita::{Device, ErrorKind, Result};

use crate::harness::Need::Dwell;
use crate::harness::cases;
use crate::kit::{MOMENT, PATIENCE, gate, occupy, open, refused, stays_unreached, two_streams};

cases![
    a_buffer_can_be_waited_for,
    other_streams_follow_the_producer_of_a_buffer,
    a_loan_and_its_waits_can_time_out,
    a_stream_follows_a_handle[Dwell],
];

fn a_buffer_can_be_waited_for(device: &Device) -> Result<()> {
    let ([writer, reader], start, buffer) = (two_streams(device)?, gate(), device.alloc::<u32>(8)?);
    writer.after(&start).fill(&buffer, 7)?;
    refused(buffer.bytes().wait_for_uses(None, MOMENT), ErrorKind::DeadlineExceeded, "");
    open(&start)?;
    buffer.bytes().wait_for_uses(None, PATIENCE)?;
    assert_eq!(reader.download_vec(&buffer)?, [7; 8]);
    Ok(())
}

fn other_streams_follow_the_producer_of_a_buffer(device: &Device) -> Result<()> {
    let ([writer, reader], start) = (two_streams(device)?, gate());
    let (buffer, copy) = (device.alloc::<u32>(8)?, device.alloc(8)?);
    writer.after(&start).fill(&buffer, 7)?;
    writer.produces(&buffer)?;
    reader.copy(&buffer, &copy)?;
    stays_unreached(reader.record()?);
    open(&start)?;
    assert_eq!(reader.download_vec(&copy)?, [7; 8]);
    Ok(())
}

fn a_loan_and_its_waits_can_time_out(device: &Device) -> Result<()> {
    let (stream, first, second) = (device.stream()?, gate(), gate());
    stream.wait_within(&first, MOMENT)?;
    if device.stream()?.lend().is_err() {
        refused(stream.lend_within(MOMENT), ErrorKind::Unsupported, "native handle");
        return open(&first);
    }
    refused(stream.lend_within(MOMENT), ErrorKind::DeadlineExceeded, "");
    open(&first)?;
    assert_eq!(stream.lend_within(PATIENCE)?, stream.lend()?);
    refused(stream.wait_within(&second, MOMENT), ErrorKind::DeadlineExceeded, "");
    stream.synchronize_within(PATIENCE)?;
    open(&second)?;
    stream.wait_within(&second, MOMENT)
}

fn a_stream_follows_a_handle(device: &Device) -> Result<()> {
    let [leader, follower] = two_streams(device)?;
    // SAFETY: each handle is that of a live stream, or is refused before it is used.
    let follow = |handle| unsafe { follower.follow(handle) };
    let Ok(handle) = leader.lend() else {
        refused(follow(0), ErrorKind::Unsupported, "native handle");
        return Ok(());
    };
    if device.platform().backend() == "mock" {
        refused(follow(0), ErrorKind::Unsupported, "no default stream");
    }
    let _slow = occupy(&leader, 10 * MOMENT)?;
    follow(handle).and_then(|()| follow(follower.lend()?))?;
    assert!(!follower.is_idle()?);
    follower.synchronize()?;
    assert!(leader.is_idle()?);
    Ok(())
}
