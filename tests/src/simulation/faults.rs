use std::time::Duration;

use anyhow::{Result, ensure};
use kubecache::{State, Verb};
use kubecache_testkit::{ErrorBody, FakeApi, Fault};

use super::{ANCHORS, NAMESPACES, World, pick, widgets};

impl World {
    pub(super) fn misbehave(&mut self) -> String {
        let mishaps: [(_, fn(&FakeApi)); _] = [
            ("heal", FakeApi::heal),
            ("heal", FakeApi::heal),
            ("close watches", FakeApi::close_watches),
            ("break watches", FakeApi::break_watches),
            ("break watches", FakeApi::break_watches),
            ("silence watches", FakeApi::silence_watches),
            ("compact", FakeApi::compact),
            ("delete the CRD", |api| api.unserve("widgets")),
            ("install the CRD", |api| api.serve(widgets())),
        ];
        if self.random.bool() {
            let (name, befall) = pick(&mut self.random, mishaps);
            befall(&self.api);
            return name.into();
        }
        let fault = self.fault();
        self.api.inject(fault.clone());
        format!("{fault:?}")
    }

    /// For a few seconds, a gateway in front of the server fails every request. The cache must keep all its
    /// objects.
    pub(super) async fn gateway_blip(&mut self) -> Result<String> {
        let (code, store) =
            (pick(&mut self.random, [404, 404, 429, 502]), self.cache.store_named("configmaps")?);
        let ready: Vec<_> =
            NAMESPACES.into_iter().filter(|name| store.state_in(name) == Some(State::Ready)).collect();
        let fault = self.api.inject(Fault::status(code).with_body(ErrorBody::Html));
        self.api.break_watches();
        self.pass(Duration::from_secs(5)).await?;
        self.api.lift(fault);
        for name in ready {
            let anchor = store.get(name, ANCHORS[0]);
            ensure!(
                matches!(anchor, Ok(Some(_))),
                "thrown away: after 5 s of {code}, {name} gives {anchor:?}"
            );
        }
        Ok(format!("a gateway answers {code} for 5 s"))
    }

    fn fault(&mut self) -> Fault {
        let random = &mut self.random;
        let (code, bytes) =
            (pick(random, [401, 403, 404, 410, 429, 500, 503, 504]), pick(random, [0, 3, 90, 400, 900]));
        let mut fault = match random.u32(..18) {
            0 => Fault::status(code).with_body(pick(
                random,
                [ErrorBody::Json, ErrorBody::Protobuf, ErrorBody::Text, ErrorBody::Html],
            )),
            1 => Fault::error_event(code),
            2 => Fault::expire(),
            3 => Fault::refuse(),
            4 => Fault::stall(),
            5 => Fault::stall_after(bytes),
            6 => Fault::cut_after(bytes),
            7 => Fault::close_after(bytes),
            8 => Fault::trickle(200, Duration::from_millis(300)),
            9 => Fault::delay(Duration::from_secs(2)),
            10 => Fault::unknown_field(),
            11 => Fault::no_end_bookmark(),
            12 => Fault::deny().cluster_wide(),
            13 => Fault::deny().except_namespaces([pick(random, NAMESPACES)]),
            14 => Fault::stall().kind(pick(random, ["configmaps", "widgets"])).verb(Verb::List),
            15 => Fault::status(429)
                .with_retry_after(Duration::from_secs(2))
                .later_pages()
                .times(random.u32(1..4)),
            16 => Fault::status(pick(random, [501, 504])).verb(Verb::Watch),
            _ => Fault::deny(),
        };
        for narrowing in 0..5 {
            fault = match narrowing {
                _ if random.u32(..4) > 0 => fault,
                0 => fault.kind(pick(random, ["configmaps", "widgets"])),
                1 => fault.verb(pick(random, [Verb::List, Verb::Watch])),
                2 => fault.namespace(pick(random, NAMESPACES)),
                3 => fault.later_pages(),
                _ => fault.times(random.u32(1..6)),
            };
        }
        fault
    }
}
