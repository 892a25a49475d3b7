//! Browsing, previewing, downloading and deleting files.

use rcgen::PublicKeyData;
use shufflebox_tests::*;

use super::{Web, list, run_job};
use crate::api::{put, waiting_job};

#[test]
fn a_tenant_browses_previews_downloads_and_deletes_its_files() {
    let cluster = Cluster::start(0);
    let ann = cluster.command(["tenant", "add", "ann", "--max-stored-bytes", "1MiB"]).ok().line();
    let odd_name = "né 100% #1 & more?.csv";
    put(&cluster, &ann, &format!("data/{odd_name}"), "city,people\nOslo,\n");
    for number in 0..105 {
        put(&cluster, &ann, &format!("many/{number:03}"), "x");
    }
    waiting_job(&cluster, &ann, "data/out");
    let web = Web::signed_in(cluster.url(), &ann);
    web.click("nav [href='#/files']");
    web.sees("#quota", "137 B of 1 MiB used");
    web.sees("#components", "8 B");
    web.photograph("files");

    web.click("#listing [href$=many]");
    web.double_click("[rel=next]", || ());
    web.sees("[aria-busy=false] tbody a", "100");
    assert_eq!(web.count("tbody tr"), 5);
    web.fill("[name=path]", "data");
    web.press_enter("[name=path]");
    web.sees("#listing tbody a", odd_name);
    web.click("#listing tbody a");
    web.sees(".preview", "Oslo");
    web.click("[aria-label^=Download]");
    assert_eq!(web.downloaded(&odd_name.replace('?', "_")), b"city,people\nOslo,\n");
    web.click("[aria-label^=Delete]");
    web.confirm();
    web.wait_until("location.hash == '#/files?path=data'");

    web.click(".breadcrumbs a");
    web.click("[aria-label='Delete many']");
    web.confirm();
    web.sees("#quota", "14 B of 1 MiB used");
    assert_eq!(list(&cluster, &ann, "files?recursive=true").len(), 1);
    web.click("#components button");
    web.confirm();
    web.sees("#components .failed", "a job that has not finished uses the component");

    web.go(&format!("token={}", cluster.admin_token));
    web.click("nav [href='#/files']");
    web.click("[name=tenant] :first-child");
    web.click("[aria-label='Download in']");
    assert_eq!(web.downloaded("in"), b"a b a\n");
}

#[test]
fn output_on_seaweedfs_is_previewed_and_downloaded_over_tls() {
    let (s3, scratch) = (S3Server::start(), Scratch::new());
    let tls = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let cert = scratch.write("cert.pem", tls.cert.pem());
    let key = scratch.write("key.pem", tls.signing_key.serialize_pem());
    let secured = move |command: Cmd| {
        command.args(["--listen", "127.0.0.1:0", "--tls-cert"]).arg(&cert).arg("--tls-key").arg(&key)
    };
    let cluster =
        Cluster::builder().ca(scratch.join("cert.pem")).coordinator(secured.clone()).worker(secured).start();
    s3.reached_by(cluster.command(["store", "add", "lake", "s3://lake"])).ok();
    let ann = cluster.command(["tenant", "add", "ann", "--home", "lake/ann"]).ok().line();
    let web = Web::signed_out(Browser::trusting(&tls.signing_key.subject_public_key_info()), cluster.url());
    web.go(&format!("token={ann}"));

    // With one word and 12 reducers, all parts but one are empty.
    web.start_form("wordcount", "", "counts");
    web.choose("[name=uploads]", web.folder.write("book.txt", "echo echo echo\n"));
    web.fill("[name=output_format]", "parquet");
    web.fill("[name=reducers]", "12");
    web.submit();
    web.sees("#output .preview tbody", "echo\t3");
    web.sees("#output .preview thead", "word");
    assert_eq!(web.eval("location.protocol"), "https:");
    let first = web.eval("location.hash").as_str().unwrap().replace("#/job/", "");
    web.double_click("#output [rel=next]", || ());
    web.sees("#output [aria-busy=false] .files tbody a", "part-r-00010");
    assert_eq!(web.count("#output .files tbody tr"), 2);

    put(&cluster, &ann, "numbers", (0..20_000).map(|number| format!("{number}\n")).collect::<String>());
    let submit =
        cluster.command_as(&ann, ["submit", "--input", "numbers", "--output", "counts", "--overwrite"]);
    web.see_job(&run_job(&cluster, submit.arg(job("wordcount")).args(["--compress", "zstd"])), "succeeded");
    web.sees("#output", "the first 50 rows");
    web.sees("#output .preview tbody", "0\t1\n1\t1\n10\t1");
    // A download that went through a Blob would need this.
    web.eval("delete URL.createObjectURL");
    web.click("#output .files button");
    let object = axum::http::Request::get("/lake/ann/counts/part-r-00000.zst").body(Vec::new()).unwrap();
    assert_eq!(web.downloaded("part-r-00000.zst"), s3.client.send(object).unwrap().into_body());

    web.see_job(&first, "succeeded");
    web.sees("#output .warning", "Replaced");
    web.go("/files");
    web.click("[aria-label='Delete counts']");
    web.confirm();
    web.wait_until("!document.querySelector('[aria-label=\"Delete counts\"]')");
    cluster.request(&ann, "GET /v1/files?path=counts").ask().refused(404, "counts");
}

#[test]
fn a_local_run_shows_its_output_and_its_working_folder() {
    let scratch = Scratch::new();
    scratch.write("input/a.txt", "local\n");
    let run = scratch.run(job("wordcount"), "counts").arg("--ui").spawn();
    let (url, token) = wait_for("the link", || {
        let printed = run.stderr();
        let (url, token) =
            printed.split_once("interface is at ")?.1.split_once('\n')?.0.split_once("/#token=")?;
        Some((url.to_owned(), token.to_owned()))
    });
    let web = Web::signed_in(&url, &token);
    web.click("tbody a");
    web.sees("#output .preview", "local\t1");
    web.click("nav [href='#/files']");
    web.click("#listing [href='#/files?path=input']");
    web.sees("#listing tbody", "a.txt");
}
