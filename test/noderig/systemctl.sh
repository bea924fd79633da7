#!/bin/sh
# Stands in for systemctl on a Machine. It runs a unit's own ExecStart and
# ExecStartPost with its EnvironmentFile, User, StateDirectory and ambient
# capability. It restarts nothing, and has none of a unit's sandboxing.
set -eu
units=/etc/systemd/system
verb=$1
shift
echo "$verb $*" >>/var/lib/systemctl.log

# setting UNIT KEY prints the key's values, from the unit and then its drop-ins.
setting() {
	for file in "$units/$1" "$units/$1.d"/*.conf; do
		test ! -f "$file" || sed -n "s/^$2=//p" "$file"
	done
}

running() { test -f "/run/$1.pid" && kill -0 "$(cat "/run/$1.pid")" 2>&-; }

# stop UNIT [SIGNAL]
stop() {
	! running "$1" || kill -s "${2:-TERM}" "$(cat "/run/$1.pid")"
	while running "$1"; do sleep 0.1; done
	rm -f "/run/$1.pid"
}

start() (
	! running "$1" || exit 0
	test -f "$units/$1"
	set -a +u
	for file in $(setting "$1" EnvironmentFile); do
		case $file in -*) test -f "${file#-}" || continue ;; esac
		. "${file#-}"
	done
	user=$(setting "$1" User)
	as=
	if test -n "$user"; then
		chown -R "$user:" "/var/lib/$(setting "$1" StateDirectory)"
		capability=$(setting "$1" AmbientCapabilities | sed 's/CAP_/+/' | tr A-Z a-z)
		as="setpriv --reuid $user --regid $user --clear-groups --inh-caps $capability --ambient-caps $capability"
	fi
	sh -fc "exec $as $(setting "$1" ExecStart | tail -n 1)" >>"/var/lib/$1.log" 2>&1 </dev/null &
	MAINPID=$!
	echo "$MAINPID" >"/run/$1.pid"
	eval "$(setting "$1" ExecStartPost)"
)

case $verb in
daemon-reload) ;;
start | stop) for unit; do $verb "$unit"; done ;;
kill) for unit; do stop "$unit" KILL; done ;;
restart) for unit; do stop "$unit"; start "$unit"; done ;;
# Sorted by name, the agent comes before kubelet, as its unit asks.
default) for link in "$units"/multi-user.target.wants/*; do start "${link##*/}"; done ;;
*) echo "the stand-in for systemctl has no verb $verb" >&2; exit 1 ;;
esac
