//! Under `kubegraft crashtest`, ends each reconcile at the next of its writes that it has not been ended at.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::{
    api::{Client, Mishap},
    capabilities::{Call, CrashPoints},
    journal::Stop,
    model::Key,
    sandbox::{Fault, Next, Returned},
};

/// How far each key has come.
#[derive(Default)]
pub(super) struct Crashes(Mutex<HashMap<Key, CrashPoints>>);

impl Crashes {
    pub fn arm(&self, home: &Client, key: &Key, call: &mut Call) {
        call.crash_points = home.disturbance(Mishap::Crashes).map(|_| self.0.lock().remove(key).unwrap_or_default());
    }

    /// Has a call that was ended run again at once. As a failure, it would back off for hours before the last write.
    pub fn settle(&self, home: &Client, key: &Key, call: &mut Call, returned: Returned<Next>) -> Returned<Next> {
        let (Err(Fault::Stopped(Stop::CrashPoint)), Some(crashes)) = (&returned, home.disturbance(Mishap::Crashes))
        else {
            return returned;
        };
        crashes.strike();
        self.0.lock().extend(call.crash_points.take().map(|points| (key.clone(), points)));
        Ok(Ok(Next::RequeueAfterMs(1)))
    }
}
