use super::{
    PathBuf, archive, archived, chunk, claimed, data_files, folder, ids, memory, open_segment,
    orders,
};
use crate::archive::*;
use crate::model::row::{Chunk, Fate};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sealing_drops_spared_families_with_their_children() {
    let (folder, store) = folder();
    let log = claimed(&store).await;
    let segment = open_segment(&log, orders(), chunk(1..=3)).await;
    let rebuilt = claimed(&store).await.unsealed()[0].roster().await.unwrap();
    assert_eq!(rebuilt.digests, segment.roster().digests);

    let counts = segment.seal(&[Fate::Deleted, Fate::Spared, Fate::Unconfirmed], 0).await.unwrap();
    assert_eq!((counts.deleted, counts.unconfirmed, counts.children["../items"]), (1, 1, 4));
    assert_eq!(ids(&archived(&log, 0, None).await), [1, 3]);
    assert_eq!(ids(&archived(&log, 1, None).await), [1, 1, 3, 3]);
    assert_eq!(data_files(&folder.path().join("archive/shop")).len(), 2);
    assert_eq!(store.tables().await.unwrap(), [("shop".to_owned(), "orders".to_owned())]);
}

#[tokio::test]
async fn a_segment_that_deleted_nothing_leaves_no_file() {
    let (folder, store) = folder();
    let log = claimed(&store).await;
    open_segment(&log, orders(), chunk(1..=2)).await.seal(&[Fate::Spared; 2], 0).await.unwrap();
    open_segment(&log, orders(), chunk([])).await.seal(&[], 0).await.unwrap();
    assert_eq!(data_files(folder.path()), [] as [PathBuf; 0]);
    assert_eq!(Inventory::read(&log).await.unwrap().segments().count(), 0);
}

#[tokio::test]
async fn settling_removes_half_written_files() {
    let (folder, store) = folder();
    let log = claimed(&store).await;
    archive(&log, orders(), chunk([1])).await;
    drop(SegmentWriter::start(&log, orders()).await.unwrap());
    let paths = log.with_state(|state| state.announced.values().next().unwrap().clone());
    std::fs::write(log.files.describe(&paths[0]), "whole").unwrap();
    // As release 87e547e leaves it.
    std::fs::write(log.files.describe(&paths[1]) + "#1", "half").unwrap();
    let staged = |path| log.files.describe(&store::names::staging_path(path).unwrap());
    let staged = [staged(&paths[0]), staged(&paths[1]) + "#1"];
    staged.iter().for_each(|path| std::fs::write(path, "half").unwrap());

    claimed(&store).await.clear_leftovers().await.unwrap();
    assert_eq!(data_files(folder.path()).len(), 2);
    assert!(!staged.iter().any(|path| std::fs::exists(path).unwrap()));
}

#[tokio::test]
async fn a_file_is_out_of_sight_until_it_is_whole() {
    let (folder, store) = folder();
    let mut upload = store::Upload::new(&store, "orders/data/2026/large.parquet");
    upload.write(vec![7; 16 << 20].into()).await.unwrap();
    let staged = || std::fs::read_dir(store.describe("orders/control/staging")).unwrap().count();
    assert_eq!((data_files(folder.path()).len(), staged()), (0, 1));
    upload.finish().await.unwrap();
    assert_eq!((data_files(folder.path()).len(), staged()), (1, 0));
}

#[tokio::test]
async fn data_may_be_on_another_volume() {
    let (_folder, store) = folder();
    let volume = tempfile::tempdir_in("/dev/shm").unwrap();
    std::fs::create_dir_all(store.describe("shop/orders")).unwrap();
    std::os::unix::fs::symlink(volume.path(), store.describe("shop/orders/data")).unwrap();
    let log = claimed(&store).await;
    archive(&log, orders(), chunk([1, 2])).await;
    assert_eq!(ids(&archived(&log, 0, None).await), [1, 2]);
    let staging = store.describe("shop/orders/control/staging");
    assert_eq!(std::fs::read_dir(staging).unwrap().count(), 0);
}

#[tokio::test]
async fn a_runner_that_lost_the_table_cannot_open_and_takes_its_files_back() {
    let (folder, store) = folder();
    let mut slow = SegmentWriter::start(&claimed(&store).await, orders()).await.unwrap();
    slow.write(chunk([1])).await.unwrap();
    claimed(&store).await.clear_leftovers().await.unwrap();

    assert_eq!(slow.finish().await.err().unwrap().kind, Kind::Superseded);
    assert_eq!(data_files(folder.path()), [] as [PathBuf; 0]);
}

#[tokio::test]
async fn a_child_without_its_parent_is_never_opened() {
    let log = claimed(&memory()).await;
    let mut writer = SegmentWriter::start(&log, orders()).await.unwrap();
    let tables = vec![chunk([1]).tables.remove(0), chunk([2]).tables.remove(1)];
    writer.write(Chunk { tables }).await.unwrap();
    assert!(writer.finish().await.err().unwrap().message.contains("without its parent"));
    assert!(log.unsealed().is_empty());
}

#[tokio::test]
async fn a_changed_file_is_not_read() {
    let (folder, store) = folder();
    let log = claimed(&store).await;
    drop(open_segment(&log, orders(), chunk(1..=50)).await);
    let path = &data_files(&folder.path().join("archive/shop/orders"))[0];
    let original = std::fs::read(path).unwrap();
    for position in [10, original.len() - 30] {
        let mut bytes = original.clone();
        bytes[position] ^= 1;
        std::fs::write(path, bytes).unwrap();
        assert_eq!(log.unsealed()[0].roster().await.unwrap_err().kind, Kind::Damage);
    }
}

#[tokio::test]
async fn small_files_merge_except_where_a_key_comes_again() {
    let log = claimed(&memory()).await;
    let order: Vec<i64> = (1..=10).chain(5..=10).collect();
    for id in &order {
        archive(&log, orders(), chunk([*id])).await;
        log.merge_small_files().await.unwrap();
    }
    let inventory = Inventory::read(&log).await.unwrap();
    assert_eq!(inventory.segments().map(|segment| segment.rows(0)).collect::<Vec<_>>(), [10, 6]);
    assert_eq!(ids(&archived(&log, 0, None).await), order);
    assert_eq!(archived(&log, 1, None).await.len(), 32);
    assert_eq!(log.files.list("orders/data").await.unwrap().len(), 2);
}

#[tokio::test]
async fn years_of_small_runs_leave_few_files() {
    let log = claimed(&memory()).await;
    for id in 0..200 {
        archive(&log, orders(), chunk([id])).await;
        log.merge_small_files().await.unwrap();
    }
    assert_eq!(ids(&archived(&log, 0, None).await), (0..200).collect::<Vec<_>>());
    assert!(log.files.list("orders/data").await.unwrap().len() < 16);
}
