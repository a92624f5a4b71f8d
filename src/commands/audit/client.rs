//! A capture of a server that another command starts and asks.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Result, bail, ensure};

use super::auditor::{Auditor, Position};
use super::rules::Rulebook;
use super::saving::Saver;
use super::{Options, POLL};
use crate::backends::program::{Connection, Listener, Preload};

/// Saves at `path` the nodes of the server that `client` starts with the preload, asks, and stops.
pub fn capture<T: Send>(path: &Path, client: impl FnOnce(&Preload) -> Result<T> + Send) -> Result<T> {
    let (options, listener) = (Options::default(), Listener::new()?);
    let auditor = Mutex::new(Auditor::new(Rulebook::new(&options)?, false, Some(Saver::create(path, &options)?)));
    let serve = |mut connection: Connection| -> Result<()> {
        let mut position = Position::default();
        while let Some(mut call) = connection.next_call()? {
            auditor.lock().expect("no holder panics").audit(&mut call, &mut position)?;
        }
        Ok(())
    };
    let preload = listener.preload();
    let answer = std::thread::scope(|scope| {
        // Dropping it closes the connections, for whose threads the scope waits.
        let mut listener = listener;
        let (client, mut served) = (scope.spawn(|| client(&preload)), Vec::new());
        while !client.is_finished() {
            match listener.accept()? {
                Some(connection) => served.push(scope.spawn(|| serve(connection))),
                None => std::thread::sleep(POLL),
            }
        }
        drop(listener);
        served.into_iter().try_for_each(|thread| thread.join().expect("serving does not panic"))?;
        client.join().expect("the client does not panic")
    })?;
    let auditor = auditor.into_inner().expect("no holder panics");
    ensure!(!auditor.record.rows.is_empty(), "the server computed no graph through a shared ggml library");
    match auditor.saver.map(Saver::finish) {
        Some((_, Some(unsaved))) => bail!("{unsaved}"),
        _ => Ok(answer),
    }
}
