# The scripts are not fully typed, so only names that do not exist are errors. Status 1 means any type error.
script_errors=$(MYPYPATH=benches mypy --check-untyped-defs --follow-imports=silent benches tools) || [ $? = 1 ]
if grep -E '\[(attr|name)-defined]$' <<<"$script_errors"; then exit 1; fi
