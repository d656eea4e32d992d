#!/usr/bin/env bash
# Energies, forces and the virial match PyTorch's, and a run conserves energy. usage: test.sh LAUNCHER LMP_TENON
source "$(dirname "$0")/../tests/checks.sh"
launcher=$(realpath "$1")
program=$(realpath "$2")
cp "$(dirname "$0")"/{in.*,atoms.data,potential.pt2,reference.txt} "$scratch"
cd "$scratch" || exit

for setting in '1 on' '1 off' '3 on'; do
  read -r ranks newton <<<"$setting"
  rm -f totals.txt atoms.dump
  succeeds "$launcher" "$ranks" "$program" -in in.forces -var newton "$newton"
  output=$(paste <(xargs -n1 <reference.txt) <({ cat totals.txt && tail -n +10 atoms.dump; } | xargs -n1) |
    awk '{ error = $1 - $2; if (error < 0) error = -error; if (error > worst) worst = error }
         NF != 2 || $2 !~ /^-?[0-9]/ { worst = 1 }
         END { printf "difference %.14f", (NR > 100 ? worst : 1) }')
  echo "$ranks ranks, newton $newton: $output"
  ends_with difference '< 1e-9'
done

# The total must stay within a thousandth of the range over which the potential energy moves.
succeeds "$launcher" 1 "$program" -in in.nve
output=$(awk 'NF != 2 { next }
              $0 ~ /nan|inf/ { exit }
              !rows++ { first = $1; low = high = $2 }
              { drift = $1 > first ? $1 - first : first - $1; if (drift > worst) worst = drift }
              $2 < low { low = $2 }
              $2 > high { high = $2 }
              END { printf "drift %.8f", (rows >= 1000 ? worst / (high - low) : 1) }' energies.txt)
echo "$output"
ends_with drift '< 1e-3'

sed -i 's/potential.pt2 2 0 1/potential.pt2 2 0 7/' in.forces
refuses 'index 7 is out of range' "$launcher" 1 "$program" -in in.forces
