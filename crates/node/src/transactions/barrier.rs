//! Holding back the markers of newly decided transactions, for the moment that a cut of all partitions takes.

use tokio::sync::watch;

#[derive(Default)]
pub struct Barrier(watch::Sender<Traffic>);

#[derive(Default)]
struct Traffic {
    holds: usize,
    /// Transactions of which some markers may be written, and others not.
    under_way: usize,
}

/// One transaction's markers may be sent until this is dropped.
pub struct Passage(watch::Sender<Traffic>);

/// No other's may begin until this is dropped.
pub struct Hold(watch::Sender<Traffic>);

impl Drop for Passage {
    fn drop(&mut self) {
        self.0.send_modify(|traffic| traffic.under_way -= 1);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.send_modify(|traffic| traffic.holds -= 1);
    }
}

impl Barrier {
    pub fn try_pass(&self) -> Option<Passage> {
        let enter = |traffic: &mut Traffic| {
            traffic.under_way += usize::from(traffic.holds == 0);
            traffic.holds == 0
        };
        self.0.send_if_modified(enter).then(|| Passage(self.0.clone()))
    }

    pub async fn pass(&self) -> Passage {
        loop {
            if let Some(passage) = self.try_pass() {
                return passage;
            }
            let _ = self.0.subscribe().wait_for(|traffic| traffic.holds == 0).await;
        }
    }

    /// Returns once none is under way. The caller bounds the wait.
    pub async fn hold(&self) -> Hold {
        self.0.send_modify(|traffic| traffic.holds += 1);
        let hold = Hold(self.0.clone());
        let _ = self.0.subscribe().wait_for(|traffic| traffic.under_way == 0).await;
        hold
    }
}
