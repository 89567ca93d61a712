//! Reads a rank's place in its job from what launchers and users put in the environment.

use std::ffi::OsString;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use super::options::JoinOptions;
use crate::error::{Result, error};

/// The variables in which one launcher describes a process.
struct Launcher {
    rank: &'static str,
    size: &'static str,
    /// Together, these name the job.
    job: &'static [&'static str],
    restarts: Option<&'static str>,
    /// The number of ranks that share the count of restarts, where that may be fewer than all.
    restarted_together: Option<&'static str>,
}

const TORCHRUN: Launcher = Launcher {
    rank: "RANK",
    size: "WORLD_SIZE",
    job: &["TORCHELASTIC_RUN_ID"],
    restarts: Some("TORCHELASTIC_RESTART_COUNT"),
    // Each machine counts only the restarts that its own ranks caused.
    restarted_together: Some("LOCAL_WORLD_SIZE"),
};

/// Innermost first: `torchrun` and `mpirun` are often started by `srun`, and inherit its variables.
const LAUNCHERS: [Launcher; 5] = [
    Launcher {
        rank: "TENSORWIRE_RANK",
        size: "TENSORWIRE_SIZE",
        job: &[],
        restarts: None,
        restarted_together: None,
    },
    TORCHRUN,
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        job: &["PMIX_NAMESPACE"],
        restarts: None,
        restarted_together: None,
    },
    // MPICH's launcher, and `srun --mpi=pmi2`.
    Launcher {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        job: &["PMI_JOBID"],
        restarts: Some("SLURM_RESTART_COUNT"),
        restarted_together: None,
    },
    Launcher {
        rank: "SLURM_PROCID",
        // `SLURM_NTASKS` can be the allocation's: in a batch script, or under `--preserve-env`.
        size: "SLURM_STEP_NUM_TASKS",
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        restarts: Some("SLURM_RESTART_COUNT"),
        restarted_together: None,
    },
];

impl JoinOptions {
    /// Takes the rank, size, job name and epoch from `mpirun`, `torchrun` or `srun`, and the rest
    /// from the `TENSORWIRE_*` variables that `docs/ranks.md` lists.
    pub fn from_env() -> Result<Self> {
        options(|name| std::env::var_os(name), None)
    }

    /// As [`from_env`](Self::from_env), for a process that knows its place in its launch better
    /// than the launcher does, as a member of PyTorch's process group may.
    pub fn from_env_as(rank: usize, size: usize) -> Result<Self> {
        options(|name| std::env::var_os(name), Some((rank, size)))
    }

    /// The number of processes that the launcher says it has started, if there is one.
    pub fn launch_size() -> Option<usize> {
        let env = Variables(|name: &str| std::env::var_os(name));
        env.number(env.launcher()?.size).ok()?
    }
}

struct Variables<F>(F);

impl<F: Fn(&str) -> Option<OsString>> Variables<F> {
    /// An empty variable counts as unset, as in a shell.
    fn raw(&self, name: &str) -> Option<OsString> {
        self.0(name).filter(|value| !value.is_empty())
    }

    fn text(&self, name: &str) -> Option<String> {
        Some(self.raw(name)?.to_string_lossy().into_owned())
    }

    fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: String| {
            text.trim().parse().map_err(|_| error!(Invalid, "{name} is {text:?}, not a number"))
        };
        self.text(name).map(parse).transpose()
    }

    fn seconds(&self, name: &str) -> Result<Option<Duration>> {
        let duration = |seconds| {
            Duration::try_from_secs_f64(seconds)
                .map_err(|_| error!(Invalid, "{name} is {seconds}, not a number of seconds"))
        };
        self.number(name)?.map(duration).transpose()
    }

    fn launcher(&self) -> Option<&'static Launcher> {
        LAUNCHERS.iter().find(|launcher| self.text(launcher.rank).is_some())
    }

    /// What two launches that run at once cannot have in common. `torchrun` names a run "none"
    /// unless told otherwise, and scripts that do tell it are copied.
    fn launch(&self, is_torch: bool) -> String {
        let torch = |name| self.text(name).filter(|_| is_torch);
        // The machines of a run that has a name may come from several allocations.
        let is_named = torch("TORCHELASTIC_RUN_ID").is_some_and(|run| run != "none");
        let allocation = self.text("SLURM_JOB_ID").filter(|_| !is_named);
        let master = torch("MASTER_ADDR").map(|host| {
            match host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
                true => gethostname::gethostname().display().to_string(),
                false => host,
            }
        });
        Vec::from_iter([allocation, master, torch("MASTER_PORT")].into_iter().flatten()).join(":")
    }
}

fn options(
    lookup: impl Fn(&str) -> Option<OsString>,
    place: Option<(usize, usize)>,
) -> Result<JoinOptions> {
    let env = Variables(lookup);
    let launcher = env.launcher().or(place.map(|_| &TORCHRUN)).ok_or_else(|| {
        error!(
            Invalid,
            "no rank is set: start under mpirun, torchrun or srun, or set TENSORWIRE_RANK and \
             TENSORWIRE_SIZE"
        )
    })?;
    let required = |name| env.number(name)?.ok_or_else(|| error!(Invalid, "{name} is not set"));
    let optional = |name: Option<_>| name.map_or(Ok(None), |name| env.number::<u64>(name));
    let rank = place.map_or_else(|| required(launcher.rank), |(rank, _)| Ok(rank))?;

    let size = place.map_or_else(|| required(launcher.size), |(_, size)| Ok(size));
    let job = Vec::from_iter(launcher.job.iter().filter_map(|name| env.text(name))).join(".");
    let launch = env.launch(place.is_some() || launcher.rank == TORCHRUN.rank);

    let first = env.number::<usize>("TENSORWIRE_FIRST_RANK")?;
    let mut options = if launcher.rank == "TENSORWIRE_RANK" && place.is_none() {
        JoinOptions::new(first.unwrap_or(0).saturating_add(rank), size?)
    } else if first.is_some_and(|first| first > 0)
        || env.number("TENSORWIRE_SIZE")?.is_some_and(|all| size != Ok(all))
    {
        // One of several launches, which share neither a name nor a count of restarts.
        let first = first.unwrap_or(0);
        JoinOptions {
            part: Some((first, format!("{job} {launch}"))),
            ..JoinOptions::new(first.saturating_add(rank), required("TENSORWIRE_SIZE")?)
        }
    } else {
        let size = size?;
        let is_shared = optional(launcher.restarted_together)?.is_none_or(|n| n == size as u64);
        let epoch = optional(launcher.restarts)?.filter(|_| is_shared).unwrap_or(0);
        JoinOptions { job, launch, epoch, ..JoinOptions::new(rank, size) }
    };
    options = env.text("TENSORWIRE_JOB").into_iter().fold(options, JoinOptions::with_job);
    let unread = &mut options.settings.max_unread_bytes;
    *unread = env.number("TENSORWIRE_MAX_UNREAD_BYTES")?.unwrap_or(*unread);
    options.epoch = env.number("TENSORWIRE_EPOCH")?.unwrap_or(options.epoch);
    options.settings.timeout =
        env.seconds("TENSORWIRE_TIMEOUT")?.unwrap_or(options.settings.timeout);
    options.join_timeout = env.seconds("TENSORWIRE_JOIN_TIMEOUT")?.unwrap_or(options.join_timeout);
    options.settings.listen = env.text("TENSORWIRE_LISTEN");
    options.settings.host = env.text("TENSORWIRE_HOST");
    // Neither a secret nor a path need be UTF-8.
    if let Some(secret) = env.raw("TENSORWIRE_SECRET") {
        options = options.with_secret(secret.into_encoded_bytes());
    }
    match (env.raw("TENSORWIRE_FOLDER"), env.text("TENSORWIRE_ADDRESSES")) {
        (Some(_), Some(_)) => {
            Err(error!(Invalid, "TENSORWIRE_FOLDER and TENSORWIRE_ADDRESSES are both set"))
        }
        (Some(folder), None) => Ok(options.with_folder(folder)),
        (None, Some(list)) => Ok(options.with_addresses(list.split(',').map(str::trim))),
        (None, None) => Ok(options),
    }
}

#[cfg(test)]
mod tests {
    use crate::ErrorKind;

    fn place(variables: &str) -> crate::Result<(usize, usize, String, u64)> {
        let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
        let options = super::options(|name| Some(pairs().find(|p| p.0 == name)?.1.into()), None)?;
        Ok((options.rank, options.size, options.job, options.epoch))
    }

    #[test]
    fn each_launcher_gives_a_place() {
        let slurm = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=9 SLURM_STEP_ID=0";
        let torch = "RANK=2 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=a TORCHELASTIC_RESTART_COUNT=3";
        for (variables, (rank, size, job, epoch)) in [
            (format!("{slurm} SLURM_RESTART_COUNT=5"), (1, 2, "9.0", 5)),
            (format!("{slurm} {torch}"), (2, 4, "a", 3)),
            (format!("{slurm} OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8"), (5, 8, "", 0)),
            (format!("{torch} TENSORWIRE_FIRST_RANK=3 TENSORWIRE_SIZE=7"), (5, 7, "", 0)),
            (format!("{torch} TENSORWIRE_JOB=b TENSORWIRE_EPOCH=8"), (2, 4, "b", 8)),
            (format!("{torch} TENSORWIRE_SIZE=7"), (2, 7, "", 0)),
            (format!("{torch} LOCAL_WORLD_SIZE=4"), (2, 4, "a", 3)),
            (format!("{torch} LOCAL_WORLD_SIZE=2"), (2, 4, "a", 0)),
            (format!("{slurm} PMI_RANK=1 PMI_SIZE=2 PMI_JOBID=9.0"), (1, 2, "9.0", 0)),
            ("PMI_RANK=0 PMI_SIZE=3 RANK=".into(), (0, 3, "", 0)),
        ] {
            assert_eq!(place(&variables), Ok((rank, size, job.into(), epoch)), "{variables}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_secret_and_a_folder_keep_bytes_that_are_not_text() {
        use std::ffi::OsString;
        use std::os::unix::ffi::OsStringExt;

        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join(OsString::from_vec(vec![0xff]));
        let from_env = super::options(
            |name| match name {
                "TENSORWIRE_RANK" => Some("0".into()),
                "TENSORWIRE_SIZE" => Some("2".into()),
                "TENSORWIRE_SECRET" => Some(OsString::from_vec(vec![0xfe])),
                "TENSORWIRE_FOLDER" => Some(folder.clone().into()),
                _ => None,
            },
            None,
        );
        let stated = crate::JoinOptions::new(1, 2).with_secret([0xfe]).with_folder(&folder);
        let ranks = [from_env.unwrap(), stated].map(|o| std::thread::spawn(move || o.join()));
        assert_eq!(ranks.map(|rank| rank.join().unwrap().map(|job| job.rank())), [Ok(0), Ok(1)]);
    }

    #[test]
    fn launches_that_can_run_at_once_differ_and_the_ranks_of_one_do_not() {
        let launch = |variables: &str| {
            let variables = format!("{variables} RANK=0 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none");
            let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
            let lookup = |name: &str| Some(pairs().find(|p| p.0 == name)?.1.into());
            super::options(lookup, None).map(|options| (options.job, options.launch)).unwrap()
        };
        for (one, other, are_one) in [
            ("MASTER_PORT=1", "MASTER_PORT=2", false),
            ("MASTER_ADDR=a", "MASTER_ADDR=b", false),
            ("SLURM_JOB_ID=1", "SLURM_JOB_ID=2", false),
            ("TORCHELASTIC_RUN_ID=a MASTER_PORT=1", "TORCHELASTIC_RUN_ID=a MASTER_PORT=2", false),
            ("SLURM_STEP_ID=1", "SLURM_STEP_ID=2 RANK=1", true),
            ("MASTER_ADDR=localhost", "MASTER_ADDR=127.0.0.1", true),
            ("TORCHELASTIC_RUN_ID=a SLURM_JOB_ID=1", "TORCHELASTIC_RUN_ID=a SLURM_JOB_ID=2", true),
            ("TENSORWIRE_JOB=a MASTER_PORT=1", "TENSORWIRE_JOB=a MASTER_PORT=2", true),
            ("TENSORWIRE_SIZE=2 MASTER_PORT=1", "TENSORWIRE_SIZE=2 MASTER_PORT=2", false),
            ("TENSORWIRE_SIZE=4 MASTER_PORT=1", "TENSORWIRE_SIZE=4 MASTER_PORT=2", true),
        ] {
            assert_eq!(launch(one) == launch(other), are_one, "{one} and {other}");
        }
    }

    #[test]
    fn ranks_of_two_launches_cannot_stand_in_for_one() {
        for (ports, outcome) in [([1, 1, 3], Ok(())), ([1, 2, 3], Err(ErrorKind::Refused))] {
            let folder = tempfile::tempdir().unwrap();
            let ranks = [0, 1, 2].map(|rank: usize| {
                let lookup = |name: &str| match name {
                    "RANK" => Some(rank % 2),
                    "WORLD_SIZE" => Some(2 - rank / 2),
                    "MASTER_PORT" => Some(ports[rank]),
                    "TENSORWIRE_FIRST_RANK" => Some(rank / 2 * 2),
                    "TENSORWIRE_SIZE" => Some(3),
                    _ => None,
                };
                let options = super::options(|name| Some(lookup(name)?.to_string().into()), None);
                let options = options.unwrap().with_folder(folder.path());
                std::thread::spawn(move || options.join().map(drop).map_err(|error| error.kind()))
            });
            assert_eq!(ranks.map(|rank| rank.join().unwrap()), [outcome; 3]);
        }
    }

    #[test]
    fn a_bad_variable_is_named() {
        for (variables, name) in [
            ("", "TENSORWIRE_RANK"),
            ("RANK=1", "WORLD_SIZE"),
            ("SLURM_PROCID=0 SLURM_NTASKS=8", "SLURM_STEP_NUM_TASKS"),
            ("RANK=-1 WORLD_SIZE=2", "RANK"),
            ("RANK=1 WORLD_SIZE=2 TENSORWIRE_FIRST_RANK=4", "TENSORWIRE_SIZE"),
            ("RANK=1 WORLD_SIZE=2 TENSORWIRE_TIMEOUT=-1", "TENSORWIRE_TIMEOUT"),
        ] {
            let error = place(variables).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Invalid && error.to_string().contains(name),
                "{error}"
            );
        }
    }
}
