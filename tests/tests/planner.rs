//! The planner against tables that are written out, not computed.
//!
//! Each row is an operation, in the driver's order, and each letter an operand: i32, u32, i64, u64,
//! b128, f32, f64, f32x4. N is native, C a CAS loop, M page migration, m the same with a CAS loop,
//! a dash host fallback, ? unknown, and a dot an error.

use cuda_attr::sim::{AtomicMasks, Config};
use cuda_attr::sys::{CUatomicOperation as Raw, CUdevice_attribute as Attribute};
use cuda_attr::*;
use cuda_attr_tests::assert_error;

use Residence::{Managed, MappedHost, SystemAllocated};

const HOPPER: &str = "NNNNC... NNNNC... NNNNC... CNCCC... CNCCC... NNNNC... NNNNC... NNNNC... NNNNNNNN NNNNNNNN .....NNN .....CCC .....CCC";
const AMPERE: &str = "NNNN-... NNNN-... NNNN-... CNCC-... CNCC-... NNNN-... NNNN-... NNNN-... NNNN-NN- NNNN-NN- .....NN- .....CC- .....CC-";
const MAXWELL: &str = "NNNN-... NNNN-... NNNN-... CNCC-... CNCC-... NNNN-... NNNN-... NNNN-... NNNN-NN- NNNN-NN- .....NC- .....CC- .....CC-";
const NOTHING: &str = "-----... -----... -----... -----... -----... -----... -----... -----... -------- -------- .....--- .....--- .....---";
const UNKNOWN: &str = "?????... ?????... ?????... ?????... ?????... ?????... ?????... ?????... ???????? ???????? .....??? .....??? .....???";
const MIGRATES: &str = "MMMMm... MMMMm... MMMMm... mMmmm... mMmmm... MMMMm... MMMMm... MMMMm... MMMMMMMM MMMMMMMM .....MMM .....mmm .....mmm";
const PARTIAL: &str = "NNNN-... CN---... NCN--... CC---... CN---... CC---... CC---... CC---... NN--NN-N NN---N-- .....C-N .....C-- .....C--";

/// Its table is `PARTIAL`.
fn partial() -> AtomicMasks {
    use AtomicCapabilities as Bits;
    [
        // A sum has the same bits whatever the sign.
        (Raw::CU_ATOMIC_OPERATION_INTEGER_ADD, Bits::UNSIGNED | Bits::SCALAR_32 | Bits::SCALAR_64),
        (Raw::CU_ATOMIC_OPERATION_INTEGER_MIN, Bits::UNSIGNED | Bits::SCALAR_32),
        (Raw::CU_ATOMIC_OPERATION_INTEGER_MAX, Bits::SIGNED | Bits::SCALAR_32 | Bits::SCALAR_64),
        (Raw::CU_ATOMIC_OPERATION_INTEGER_INCREMENT, Bits::SIGNED | Bits::SCALAR_32),
        (
            Raw::CU_ATOMIC_OPERATION_INTEGER_DECREMENT,
            Bits::UNSIGNED | Bits::SCALAR_32 | Bits::SCALAR_64,
        ),
        (Raw::CU_ATOMIC_OPERATION_AND, Bits::REDUCTION),
        (Raw::CU_ATOMIC_OPERATION_EXCHANGE, Bits::SCALAR_32 | Bits::SCALAR_128),
        (Raw::CU_ATOMIC_OPERATION_CAS, Bits::UNSIGNED | Bits::SCALAR_32 | Bits::VECTOR_32X4),
        (Raw::CU_ATOMIC_OPERATION_FLOAT_ADD, Bits::VECTOR_32X4),
        // The GPU has no instruction for it, whatever the link can do.
        (Raw::CU_ATOMIC_OPERATION_FLOAT_MIN, Bits::all()),
    ]
    .into_iter()
    .fold(AtomicMasks::NONE, |masks, (operation, bits)| masks.with(operation, bits.bits()))
}

fn facts(config: Config) -> AtomicFacts {
    Driver::simulated(config).unwrap().atomic_facts().unwrap()
}

fn table(facts: &AtomicFacts, residence: Residence, devices: &[usize]) -> String {
    table_of(&AtomicOperand::ALL[..8], facts, residence, devices)
}

fn table_of(
    operands: &[AtomicOperand],
    facts: &AtomicFacts,
    residence: Residence,
    devices: &[usize],
) -> String {
    let letter = |operation, operand| match facts.plan(operation, operand, residence, devices) {
        Err(Error::WrongOperand { .. }) => '.',
        Err(error) => panic!("{error}"),
        Ok(plan) => {
            match (plan.strategy(), plan.needs_cas_loop(), plan.strategy().is_safe_on_gpu()) {
                (Strategy::Native, false, true) => 'N',
                (Strategy::CasLoop, true, true) => 'C',
                (Strategy::PageMigration, false, true) => 'M',
                (Strategy::PageMigration, true, true) => 'm',
                (Strategy::HostFallback, false, false) => '-',
                (Strategy::Unknown, false, false) => '?',
                _ => panic!("{plan:?}"),
            }
        }
    };
    let row =
        |&operation| operands.iter().map(|&operand| letter(operation, operand)).collect::<String>();
    AtomicOperation::ALL.iter().map(row).collect::<Vec<_>>().join(" ")
}

fn in_place(config: Config) -> Config {
    let config = config.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 1);
    config.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, 1)
}

#[test]
fn every_memory_kind_on_links_with_no_partial_and_full_support() {
    let links = [
        (AtomicMasks::NONE, NOTHING, UNKNOWN),
        (partial(), PARTIAL, UNKNOWN),
        (AtomicMasks::FULL, HOPPER, HOPPER),
    ];
    for (masks, new, old) in links {
        for (config, over_link) in [(Config::new(13, 0), new), (Config::new(12, 9), old)] {
            let facts =
                facts(in_place(config).devices(2).host_atomics(masks).peer_link(0, 1, masks));
            for residence in [MappedHost, SystemAllocated, Residence::Device(1)] {
                assert_eq!(table(&facts, residence, &[0]), over_link, "{residence:?}");
            }
            assert_eq!(table(&facts, Residence::Device(0), &[0]), HOPPER);
            assert_eq!(table(&facts, Managed, &[0]), MIGRATES);
            // The link runs one way, and "no" is not "unknown".
            assert_eq!(table(&facts, Residence::Device(0), &[1]), NOTHING);
        }
    }
}

#[test]
fn migration_needs_the_devices_support() {
    let full = Config::default().host_atomics(AtomicMasks::FULL);
    assert_eq!(table(&facts(full.clone()), SystemAllocated, &[0]), NOTHING);
    assert_eq!(
        table(
            &facts(full.attribute(Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0)),
            Managed,
            &[0]
        ),
        NOTHING
    );
    let migrating =
        Config::default().attribute(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 1);
    assert_eq!(table(&facts(migrating), SystemAllocated, &[0]), MIGRATES);
}

#[test]
fn the_compute_capability_decides_which_instructions_exist() {
    for (major, minor, own, shared) in
        [(8, 9, AMPERE, AMPERE), (6, 0, AMPERE, AMPERE), (5, 3, MAXWELL, NOTHING)]
    {
        let config = Config::default().devices(2).host_atomics(AtomicMasks::FULL).peer_link(
            1,
            0,
            AtomicMasks::FULL,
        );
        let config =
            config.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, major);
        let facts =
            facts(config.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, minor));
        assert_eq!(facts.devices[0].compute_capability, (major as u32, minor as u32));
        assert_eq!(table(&facts, Residence::Device(0), &[0, 0]), own);
        assert_eq!(table(&facts, MappedHost, &[0]), shared);
        assert_eq!(table(&facts, Residence::Device(0), &[0, 1]), shared);
    }
}

#[test]
fn devices_that_share_a_word_get_the_weakest_answer() -> Result<()> {
    let mut facts = facts(
        Config::default().devices(5).peer_link(1, 0, AtomicMasks::FULL).peer_link(2, 0, partial()),
    );
    facts.devices[3].peers.clear();
    let owner = Residence::Device(0);
    assert_eq!(table(&facts, owner, &[0, 1]), HOPPER);
    assert_eq!(table(&facts, owner, &[1, 2, 0]), PARTIAL);
    assert_eq!(table(&facts, owner, &[1, 3]), UNKNOWN);
    assert_eq!(table(&facts, owner, &[3, 4, 2]), NOTHING);

    let plan = facts.plan(AtomicOperation::Xor, AtomicOperand::U32, owner, &[0, 4, 1])?;
    assert_eq!((plan.device(), plan.reason()), (4, "the device cannot reach that memory"));
    assert_eq!(plan.to_string(), "host fallback (device 4: the device cannot reach that memory)");
    let plan = facts.plan(AtomicOperation::FloatMin, AtomicOperand::F32, Managed, &[2, 1])?;
    assert!(plan.to_string().starts_with("page migration with a CAS loop (device 2:"));
    Ok(())
}

#[test]
fn a_cas_loop_that_one_device_needs_is_not_hidden_by_a_weaker_device() -> Result<()> {
    let mut facts = facts(in_place(Config::default()).devices(2).host_atomics(partial()));
    facts.devices[1].uses_host_page_tables = false;
    let plan = facts.plan(AtomicOperation::Xor, AtomicOperand::U32, SystemAllocated, &[0, 1])?;
    assert_eq!((plan.strategy(), plan.needs_cas_loop()), (Strategy::PageMigration, true));
    Ok(())
}

#[test]
fn nonsense_is_an_error() {
    let facts = facts(Config::default());
    let plan = |operand, residence, devices: &[_]| {
        facts.plan(AtomicOperation::FloatAdd, operand, residence, devices)
    };
    assert_eq!(
        plan(AtomicOperand::U32, Managed, &[0]).unwrap_err().to_string(),
        "float add makes no sense for an operand of type u32"
    );
    assert_error!(
        plan(AtomicOperand::F32, Managed, &[0, 1]),
        Error::NoSuchDevice { ordinal: 1, .. }
    );
    assert_error!(
        plan(AtomicOperand::F32, Residence::Device(1), &[0]),
        Error::NoSuchDevice { ordinal: 1, .. }
    );
    assert_error!(plan(AtomicOperand::F32, Managed, &[]), Error::TooSmall { .. });
}

#[test]
fn facts_travel_as_json_and_planning_calls_no_driver() -> Result<()> {
    let driver = Driver::simulated(
        Config::default().host_atomics(partial().with(Raw::CU_ATOMIC_OPERATION_OR, 1 << 30)),
    )?;
    let (facts, calls) = (driver.atomic_facts()?, driver.simulator().unwrap().calls(""));
    let loaded: AtomicFacts =
        serde_json::from_str(&serde_json::to_string(&facts).unwrap()).unwrap();
    assert_eq!((&loaded, table(&loaded, MappedHost, &[0])), (&facts, PARTIAL.to_owned()));
    assert_eq!(driver.simulator().unwrap().calls(""), calls);

    let written = r#"{"devices": [{"compute_capability": [9, 0], "host": {"table": [["compare_and_swap", 8]]}}]}"#;
    let elsewhere: AtomicFacts = serde_json::from_str(written).unwrap();
    assert!(table(&elsewhere, MappedHost, &[0]).starts_with("CC??-... "));
    Ok(())
}

/// The rows are exchange, CAS, add, min and max, and the letters f16, bf16, f16x2 and bf16x2.
#[test]
fn half_precision_operands_follow_the_ptx_manual_and_no_link_vouches_for_their_arithmetic() {
    let cases = [
        ((9, 0), Residence::Device(0), "CCNN NNNN NNNN CCNN CCNN"),
        ((8, 9), Residence::Device(0), "CCNN NNNN NCNC CCCC CCCC"),
        ((6, 0), Residence::Device(0), "CCNN CCNN CCNC CCCC CCCC"),
        ((5, 3), Residence::Device(0), "CCNN CCNN CCCC CCCC CCCC"),
        ((9, 0), Managed, "mmMM MMMM MMMM mmMM mmMM"),
        ((9, 0), MappedHost, "CCNN CCNN CCCC CCCC CCCC"),
    ];
    let halves = &AtomicOperand::ALL[8..];
    for (compute_capability, residence, expected) in cases {
        let mut facts = facts(Config::default().host_atomics(AtomicMasks::FULL));
        facts.devices[0].compute_capability = compute_capability;
        assert_eq!(table_of(halves, &facts, residence, &[0]), ".... ".repeat(8) + expected);
    }
    assert!(
        table_of(halves, &facts(Config::default()), MappedHost, &[0]).ends_with(&" ----".repeat(5))
    );
}
