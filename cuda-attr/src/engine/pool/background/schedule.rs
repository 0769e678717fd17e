//! Decides which piece of which job runs next. It holds no lock and starts no thread.
//!
//! - Reads and writes have separate places for running pieces, so a read never waits for a write to end. While there
//!   are reads, the writes keep only one place: the disk serves the reads first, and the writes still advance.
//! - Deferred copies do not use the disk, so they have places of their own and hold nobody up.
//! - Streams take turns, piece by piece.
//! - Within a stream, the oldest job and the shortest job take turns. So equal jobs, such as the layers of one request,
//!   end in order, and a short job passes long ones without starving them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Pieces exceed their usual size only if a single row does. This bounds the memory that such pieces hold at once.
const MAX_RUNNING_BYTES: usize = 256 << 20;

/// The kinds of job, each of which has a lane of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Read,
    Write,
    Deferred,
}

/// Names a job, and says where it queues. `S` identifies a stream.
#[derive(Clone, Copy)]
pub(super) struct Place<S> {
    pub kind: Kind,
    pub stream: S,
    /// It grows with each call.
    pub number: u64,
}

/// What a job asks of the threads.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub pieces: usize,
    pub piece_bytes: usize,
    /// One of its pieces starts only while fewer than this many pieces of its kind are running.
    pub depth: usize,
}

/// A piece that is running. Hand it back to [`Schedule::end`].
pub(super) struct Turn {
    pub piece: usize,
    kind: Kind,
    bytes: usize,
}

pub(super) struct Schedule<S, J> {
    /// One for each [`Kind`].
    lanes: [Lane<S, J>; 3],
}

struct Lane<S, J> {
    /// The stream whose turn it is comes first. None is empty.
    streams: VecDeque<(S, StreamJobs<J>)>,
    running: usize,
    running_bytes: usize,
}

struct StreamJobs<J> {
    by_number: BTreeMap<u64, Waiting<J>>,
    /// The bytes that each job has left, and its number.
    by_size: BTreeSet<(usize, u64)>,
    is_turn_of_oldest: bool,
}

struct Waiting<J> {
    job: J,
    demand: Demand,
    next_piece: usize,
}

impl<J> Waiting<J> {
    fn bytes_left(&self) -> usize {
        (self.demand.pieces - self.next_piece).saturating_mul(self.demand.piece_bytes)
    }
}

impl<J> StreamJobs<J> {
    fn insert(&mut self, number: u64, waiting: Waiting<J>) {
        self.by_size.insert((waiting.bytes_left(), number));
        self.by_number.insert(number, waiting);
    }

    fn remove(&mut self, number: u64) -> Option<Waiting<J>> {
        let waiting = self.by_number.remove(&number)?;
        self.by_size.remove(&(waiting.bytes_left(), number));
        Some(waiting)
    }

    fn next_number(&self) -> Option<u64> {
        match self.is_turn_of_oldest {
            true => self.by_number.keys().next().copied(),
            false => self.by_size.first().map(|&(_, number)| number),
        }
    }
}

impl<S, J> Default for Schedule<S, J> {
    fn default() -> Self {
        Self {
            lanes: [(); 3].map(|()| Lane {
                streams: VecDeque::new(),
                running: 0,
                running_bytes: 0,
            }),
        }
    }
}

impl<S: Copy + PartialEq, J: Clone> Schedule<S, J> {
    pub fn add(&mut self, place: Place<S>, demand: Demand, job: J) {
        let streams = &mut self.lanes[place.kind as usize].streams;
        let index =
            streams.iter().position(|(stream, _)| *stream == place.stream).unwrap_or_else(|| {
                let jobs = StreamJobs {
                    by_number: BTreeMap::new(),
                    by_size: BTreeSet::new(),
                    is_turn_of_oldest: false,
                };
                streams.push_back((place.stream, jobs));
                streams.len() - 1
            });
        streams[index].1.insert(place.number, Waiting { job, demand, next_piece: 0 });
    }

    /// Takes a job out, if some of its pieces have yet to start.
    pub fn withdraw(&mut self, place: Place<S>) -> Option<J> {
        let streams = &mut self.lanes[place.kind as usize].streams;
        let (_, jobs) = streams.iter_mut().find(|(stream, _)| *stream == place.stream)?;
        let waiting = jobs.remove(place.number)?;
        streams.retain(|(_, jobs)| !jobs.by_number.is_empty());
        Some(waiting.job)
    }

    /// Whether [`start`](Self::start) would give a piece.
    pub fn can_start(&self) -> bool {
        self.next().is_some()
    }

    /// The kind and the number of the job whose piece may start now.
    fn next(&self) -> Option<(Kind, u64)> {
        let reads = &self.lanes[Kind::Read as usize];
        let has_reads = reads.running > 0 || !reads.streams.is_empty();
        [Kind::Deferred, Kind::Read, Kind::Write].into_iter().find_map(|kind| {
            let lane = &self.lanes[kind as usize];
            let (_, jobs) = lane.streams.front()?;
            let number = jobs.next_number()?;
            let Demand { piece_bytes, depth, .. } = jobs.by_number[&number].demand;
            let has_room =
                lane.running < depth && lane.running_bytes + piece_bytes <= MAX_RUNNING_BYTES;
            (lane.running == 0 || has_room && !(kind == Kind::Write && has_reads))
                .then_some((kind, number))
        })
    }

    /// Starts the next piece. With a job's last piece, the schedule gives up its own handle of the job.
    pub fn start(&mut self) -> Option<(J, Turn)> {
        let (kind, number) = self.next()?;
        let lane = &mut self.lanes[kind as usize];
        let (stream, mut jobs) = lane.streams.pop_front()?;
        let mut waiting = jobs.remove(number)?;
        let turn = Turn { piece: waiting.next_piece, kind, bytes: waiting.demand.piece_bytes };
        let job = waiting.job.clone();

        waiting.next_piece += 1;
        if waiting.next_piece < waiting.demand.pieces {
            jobs.insert(number, waiting);
        }
        if !jobs.by_number.is_empty() {
            jobs.is_turn_of_oldest = !jobs.is_turn_of_oldest;
            lane.streams.push_back((stream, jobs));
        }
        lane.running += 1;
        lane.running_bytes += turn.bytes;
        Some((job, turn))
    }

    pub fn end(&mut self, turn: Turn) {
        let lane = &mut self.lanes[turn.kind as usize];
        lane.running -= 1;
        lane.running_bytes -= turn.bytes;
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    /// Each job is a letter, with its stream and its pieces. Capitals are writes, and digits are deferred copies.
    fn schedule_of(jobs: &[(char, u8, usize)]) -> Schedule<u8, char> {
        let mut schedule = Schedule::default();
        for (number, &(name, stream, pieces)) in (0..).zip(jobs) {
            let kind = match name {
                'A'..='Z' => Kind::Write,
                '0'..='9' => Kind::Deferred,
                _ => Kind::Read,
            };
            let place = Place { kind, stream, number };
            schedule.add(place, Demand { pieces, piece_bytes: 1, depth: 3 }, name);
        }
        schedule
    }

    fn one_at_a_time(mut schedule: Schedule<u8, char>) -> String {
        iter::from_fn(|| schedule.start().map(|(name, turn)| (schedule.end(turn), name).1))
            .collect()
    }

    fn all_at_once(mut schedule: Schedule<u8, char>) -> String {
        iter::from_fn(|| schedule.start().map(|(name, _)| name)).collect()
    }

    #[test]
    fn streams_take_turns() {
        assert_eq!(
            one_at_a_time(schedule_of(&[('a', 0, 1), ('b', 0, 1), ('c', 0, 1), ('x', 1, 2)])),
            "axbxc"
        );
    }

    #[test]
    fn equal_jobs_of_one_stream_end_in_order() {
        assert_eq!(
            one_at_a_time(schedule_of(&[('a', 0, 3), ('b', 0, 3), ('c', 0, 3)])),
            "aaabbbccc"
        );
    }

    #[test]
    fn short_jobs_pass_a_long_one_without_starving_it() {
        assert_eq!(
            one_at_a_time(schedule_of(&[('l', 0, 4), ('a', 0, 1), ('b', 0, 1), ('c', 0, 1)])),
            "alblcll"
        );
    }

    #[test]
    fn writes_keep_one_place_beside_reads_and_get_all_of_them_alone() {
        assert_eq!(all_at_once(schedule_of(&[('W', 0, 9), ('r', 0, 9)])), "rrrW");
        assert_eq!(all_at_once(schedule_of(&[('W', 0, 9)])), "WWW");
    }

    #[test]
    fn a_deferred_copy_takes_no_place_from_reads_or_writes() {
        assert_eq!(all_at_once(schedule_of(&[('r', 0, 9), ('1', 0, 1)])), "1rrr");
        assert_eq!(all_at_once(schedule_of(&[('W', 0, 9), ('1', 0, 1)])), "1WWW");
    }

    #[test]
    fn a_job_that_is_withdrawn_starts_no_more_pieces() {
        let mut schedule = schedule_of(&[('a', 0, 5), ('b', 1, 1)]);
        let _running = schedule.start();
        assert_eq!(schedule.withdraw(Place { kind: Kind::Read, stream: 0, number: 0 }), Some('a'));
        assert_eq!(one_at_a_time(schedule), "b");
    }
}
