# Finds micromamba, mamba or conda, and creates an environment with it. The scripts here source this.

# Prints the program's path, or nothing if there is none.
find_conda() {
    local tool
    # After `conda init`, conda is a shell function, and only these variables lead to it.
    for tool in micromamba "${MAMBA_EXE:-}" mamba conda "${CONDA_EXE:-}"; do
        if [[ -n $tool ]] && type -P "$tool"; then return; fi
    done
}

# create_with_conda PROGRAM FOLDER FILE
create_with_conda() {
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$1" env create --quiet --prefix "$2" --file "$3" && return
    # With --quiet, micromamba keeps its errors to itself too.
    echo "$1 could not create the environment. For the cause: $1 env create --prefix $2 --file $3" >&2
    return 1
}
