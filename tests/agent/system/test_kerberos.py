from orchestrator.agent.system.kerberos import judge

MOUNTS = """\
/dev/sda1 / ext4 rw,relatime 0 0
auto.home /home/me autofs rw,fd=7 0 0
nas:/me /home/me nfs4 rw,vers=4.2,sec=krb5p,addr=127.0.0.1 0 0
/dev/sdb1 /home/me/local\\040disk xfs rw 0 0
nas:/data /data nfs rw,vers=3,sec=sys 0 0
AFS /afs afs rw,relatime 0 0
"""


def test_each_disk_that_needs_a_ticket_is_named_once():
    (nfs,) = judge(MOUNTS, ["/home/me/.orchestrator", "/home/me"])
    assert nfs.message.startswith("/home/me/.orchestrator is on Kerberised NFS")
    (afs,) = judge(MOUNTS, ["/data/runs", "/afs/site/me"])
    assert "on AFS" in afs.message and "krenew -t" in afs.remedy


def test_other_disks_are_not():
    assert judge(MOUNTS, ["/home/me/local disk/runs", "/home/mel", "/data"]) == []
