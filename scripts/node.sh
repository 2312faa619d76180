# Node and the npm package, for the TypeScript suite and benchmark. Source it after lib.sh.

NPM_QUIETLY=(--ignore-scripts --prefer-offline --no-audit --no-fund --loglevel error)

# Puts Node 22 or later on the PATH.
need_node() {
    command -v npm >/dev/null || apt_install nodejs npm
    [ "$(node -p 'parseInt(process.versions.node)')" -lt 22 ] || return 0
    local package
    package=node-$(node -p 'process.platform + "-" + process.arch')
    [ -x "$TOOLS/node22/node_modules/$package/bin/node" ] ||
        npm install --prefix "$TOOLS/node22" "${NPM_QUIETLY[@]}" --save-exact "$package@22.24.0" >/dev/null ||
        leave_out "install Node 22 or later to run it"
    PATH=$TOOLS/node22/node_modules/$package/bin:$PATH
}

# node_env NAME FOLDER: installs that folder's lock file in $TOOLS/NAME, unless it is there already.
node_env() {
    local folder=$TOOLS/$1
    cmp -s "$2/package-lock.json" "$folder/installed" && return
    mkdir -p "$folder"
    cp "$2"/package{,-lock}.json "$folder"
    (cd "$folder" && npm ci "${NPM_QUIETLY[@]}" >/dev/null) || leave_out "npm could not install the packages of $2"
    cp "$2/package-lock.json" "$folder/installed"
}

# install_package BINARY WORK: builds a copy of the package in WORK/typescript, and installs it in WORK/project.
install_package() {
    node_env typescript typescript
    mkdir -p "$2"/{docs,project,typescript}
    # Node looks for modules in each parent folder.
    ln -s "$TOOLS/typescript/node_modules" "$2/node_modules"
    PATH=$2/node_modules/.bin:$PATH
    cp LICENSE "$2"
    cp docs/typescript.md "$2/docs"
    cp -a typescript/{src,scripts,test,*.json} "$2/typescript"
    (cd "$2/typescript" && node scripts/build.js && node scripts/pack.js "$1" "$2" >/dev/null)
    echo '{"private": true, "type": "module"}' >"$2/project/package.json"
    # Offline, so that nothing but these two files can be installed.
    (cd "$2/project" && npm install --offline --no-audit --no-fund --loglevel error "$2"/*.tgz >/dev/null)
}
