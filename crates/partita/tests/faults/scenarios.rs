//! What programs do. Each checks its results, and stops at the first error.

use partita::{
    Buffer, Builtin, DeviceGroup, Group, Kernel, List, Plan, Result, Size, SplitFlags, Stream, Timeline, args, wait_all,
};

use crate::{PATIENCE, Rig};

fn increment() -> Kernel {
    Kernel::from_fn("increment", |_: Group, x: &mut [u32]| x.iter_mut().for_each(|x| *x += 1))
}

/// A list that adds two to `x`.
fn add_two(x: &Buffer<u32>) -> Result<List> {
    let mut recorder = x.device().recorder()?;
    (0..2).try_for_each(|_| recorder.run(&increment(), 2, args![x]))?;
    Ok(recorder.finish())
}

fn holds(stream: &Stream, x: &Buffer<u32>, value: u32) -> Result<()> {
    assert_eq!(stream.download_vec(x)?, vec![value; x.len()]);
    Ok(())
}

pub fn partitions(rig: &mut Rig) -> Result<()> {
    let device = rig.devices[0].clone();
    let [small, large] = device.partition([Size::Units(32), Size::Rest])?;
    let [nested] = large.partition([Size::Units(16)])?;
    let half = device.units().split_by_count(64, 2, SplitFlags::default())?.groups[0].open()?;
    for partition in [small, nested, half] {
        let stream = rig.watch(partition.stream()?);
        let (x, sum) = (stream.upload_new(&[1.5_f32; 8])?, stream.alloc::<f32>(8)?);
        stream.run(&device.builtin(Builtin::Add)?, 2, args![&x, &x, &sum, 8_u64])?;
        partition.synchronize()?;
        assert_eq!(stream.download_vec(&sum)?, [3.0; 8]);
    }
    Ok(())
}

pub fn memory(rig: &mut Rig) -> Result<()> {
    let [first, second] = [rig.devices[0].stream()?, rig.devices[0].stream()?].map(|stream| rig.watch(stream));
    for round in 0..2 {
        let (x, y) = (first.alloc::<u32>(20_000)?, rig.devices[0].alloc(20_000)?);
        first.upload_owned(&x, vec![round; 20_000])?;
        second.copy(&x, &y)?;
        second.run(&increment(), 2, args![&y])?;
        first.free(x)?;
        let arriving = second.download_owned(&y, vec![0; 20_000])?;
        second.write(&y, &[9; 20_000])?;
        second.write(&y.slice(..1)?, &[9])?;
        assert_eq!(arriving.wait()?, [round + 1; 20_000]);
        holds(&second, &y, 9)?;
    }
    Ok(())
}

pub fn routes(rig: &mut Rig) -> Result<()> {
    let group = DeviceGroup::new(rig.devices.clone())?;
    let streams = group.devices().iter().map(|device| Ok(rig.watch(device.stream()?))).collect::<Result<Vec<_>>>()?;
    let (mut last, steps) = (streams[0].upload_new(&[7_u32; 8])?, Timeline::new(0));
    // To each device in turn, pushed by the one before or pulled by its own.
    for (step, (target, mover)) in (0..).zip([(1, 0), (2, 1), (3, 2), (0, 0), (1, 1), (2, 2), (3, 3), (0, 3)]) {
        let next = group.devices()[target].alloc(8)?;
        streams[mover].after(steps.at(step)).signals(steps.at(step + 1)).copy(&last, &next)?;
        last = next;
    }
    streams[0].wait(steps.at(8))?;
    holds(&streams[0], &last, 7)
}

pub fn lists(rig: &mut Rig) -> Result<()> {
    let [one, other] = rig.devices[0].partition([Size::Units(8), Size::Rest])?;
    let (first, second) = (rig.watch(one.stream()?), rig.watch(other.stream()?));
    let x = first.upload_new(&[0_u32; 8])?;
    let list = add_two(&x)?;
    list.prepare(&other)?;
    first.execute(&list)?;
    second.after(first.record()?).execute(&list)?;
    second.execute(&list)?;
    drop(list);
    holds(&second, &x, 6)
}

/// All is queued before the start, the later steps first, so a refusal leaves streams that wait for it.
pub fn timelines(rig: &mut Rig) -> Result<()> {
    let [one, other] = rig.devices[0].partition([Size::Units(8), Size::Rest])?;
    let [first, second, peer, far] =
        [one.stream()?, other.stream()?, rig.devices[1].stream()?, rig.devices[2].stream()?].map(|s| rig.watch(s));
    let (steps, called) = (Timeline::new(0), Timeline::new(0));
    let step = |stream: &Stream, number| stream.after(steps.at(number)).signals(steps.at(number + 1));
    let inside = called.clone();
    step(&far, 5).call(move || inside.signal(1))?;
    step(&peer, 4).fill(&rig.devices[1].alloc::<u32>(8)?, 1)?;
    let x = rig.devices[0].alloc::<u32>(8)?;
    step(&second, 2).run(&increment(), 2, args![&x])?;
    step(&first, 1).fill(&x, 1)?;
    step(&first, 3).run(&increment(), 2, args![&x])?;
    steps.signal(1)?;
    wait_all(&[steps.at(6), called.at(1)], None)?;
    holds(&second, &x, 3)
}

pub fn events(rig: &mut Rig) -> Result<()> {
    let ([one, other], start) = (rig.devices[0].partition([Size::Units(8), Size::Rest])?, Timeline::new(0));
    let first = rig.watch(one.stream()?);
    let (x, before) = (first.upload_new(&[0_u32; 8])?, first.record()?);
    one.wait(start.at(1))?;
    first.run(&increment(), 2, args![&x])?;
    other.wait(one.record()?)?;
    let second = rig.watch(other.stream()?);
    second.run(&increment(), 2, args![&x])?;
    let after = other.record()?;
    start.signal(1)?;
    after.since(&before)?;
    second.synchronize_within(PATIENCE)?;
    holds(&first, &x, 2)
}

/// No limit ends a pause here, so a request that was lost would strand the batch stream.
pub fn shares(rig: &mut Rig) -> Result<()> {
    let [partition] = rig.devices[0].partition([Size::Units(64)])?;
    let never = 100 * PATIENCE;
    let share = partition.share(Plan { reserve: 8, yield_every: 1, max_pause: never, patience: never })?;
    let (batch, urgent) = (rig.watch(share.batch_stream()?), rig.watch(share.urgent_stream()?));
    let (weights, reply) = (batch.upload_new(&[0_u32; 8])?, urgent.alloc::<u32>(8)?);
    share.start_trace();
    let serve = || {
        let request = share.request(&urgent)?;
        batch.run(&increment(), 2, args![&weights])?;
        batch.execute(&add_two(&weights)?)?;
        request.fill(&reply, 1)?;
        request.finish()?;
        urgent.run(&increment(), 2, args![&reply])?;
        let request = share.request(&urgent)?;
        batch.run(&increment(), 2, args![&weights])?;
        request.after(batch.record()?).run(&increment(), 2, args![&reply])
    };
    serve().and(batch.synchronize())?;
    holds(&urgent, &reply, 3).and(holds(&batch, &weights, 4))
}

pub fn loans(rig: &mut Rig) -> Result<()> {
    let [lent, reader] = [rig.devices[0].stream()?, rig.devices[0].stream()?].map(|stream| rig.watch(stream));
    let x = lent.alloc::<u32>(8)?;
    lent.lend_within(PATIENCE)?;
    lent.wait_within(reader.record()?, PATIENCE)?;
    // SAFETY: the reader is a live stream of the same device.
    unsafe { lent.follow(reader.lend()?) }?;
    lent.fill(&x, 4)?;
    lent.call(|| Ok(()))?;
    lent.produces(&x)?;
    holds(&reader, &x, 4)?;
    x.bytes().wait_for_uses(None, None)?;
    x.bytes().drop_after_foreign_work();
    Ok(())
}

/// Only a point is kept of the work, whose handles are all dropped before it starts.
pub fn early_drops(rig: &mut Rig) -> Result<()> {
    let (start, done) = (Timeline::new(0), Timeline::new(0));
    {
        let [partition] = rig.devices[0].partition([Size::Rest])?;
        let stream = partition.stream()?;
        let x = stream.after(start.at(1)).alloc::<u32>(8)?;
        stream.fill(&x, 1)?;
        stream.execute(&add_two(&x)?)?;
        let check = Kernel::from_fn("check", |_: Group, x: &[u32]| assert_eq!(x, [3; 8]));
        stream.signals(done.at(1)).run(&check, 1, args![&x])?;
    }
    start.signal(1)?;
    done.wait(1, None)
}
