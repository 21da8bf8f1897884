# For `kubectl debug --custom`. See docs/fleet.md.
securityContext:
  runAsUser: 0
  runAsNonRoot: false
  capabilities:
    drop: [ALL]
    # The DaemonSet's, and KILL, to pass on a SIGSTOP that comes during --inject.
    add: [SYS_ADMIN, SYS_PTRACE, DAC_OVERRIDE, SYS_NICE, KILL]
  appArmorProfile: {type: Unconfined}
  seLinuxOptions: {type: spc_t}
