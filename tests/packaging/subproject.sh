#!/usr/bin/env bash
# Makes the source archive, and builds a consumer that fetches the archive's files through a wrap file.
source "$(dirname "$0")/consumers.sh"

commit_all() {
  local git=(env GIT_CONFIG_GLOBAL=/dev/null git -C "$1" -c user.name=test -c user.email=test@localhost)
  succeeds "${git[@]}" init --initial-branch main
  succeeds "${git[@]}" add .
  succeeds "${git[@]}" commit --message Snapshot
}

if ! git -C "$source_folder" ls-files --error-unmatch meson.build &>/dev/null; then
  echo 'Skipped: the source is not a git checkout.'
  exit 77
fi

# The files as they are now, committed or not.
mkdir snapshot repository
git -C "$source_folder" ls-files -z --cached --others --exclude-standard |
  tar -C "$source_folder" --null --files-from - --ignore-failed-read --create | tar -C snapshot --extract
commit_all snapshot

succeeds meson setup packing snapshot -Dcuda=disabled -Dtests=disabled -Dexamples=disabled
succeeds meson dist -C packing --no-tests --formats gztar
tar -C repository --strip-components 1 -xf packing/meson-dist/tenon-*.tar.gz
rm -rf snapshot packing
commit_all repository

mkdir consumer/subprojects
cat >consumer/subprojects/tenon.wrap <<WRAP
[wrap-git]
url = file://$scratch/repository
revision = main

[provide]
dependency_names = tenon
WRAP

# Unoptimised and in one piece, the library builds many times faster.
succeeds meson setup build consumer --force-fallback-for=tenon -Dtenon:cuda=disabled --buildtype=plain -Dunity=on \
  -Dunity_size=1000
succeeds meson introspect build --tests
prints '^\[\]$'
succeeds meson compile -C build consumer

# Nothing may lead back to the source or to where it was built.
rm -rf repository consumer
mv build moved
consumer_works moved/consumer moved/subprojects/tenon
